#include <errno.h>
#include <sys/stat.h>

#include "base/util.h"
#include "contract.h"

static struct sb_store *store;
static struct sb_error error;
static int sync_failure;
static unsigned syncs;

int __real_fdatasync(int fd);
int __wrap_fdatasync(int fd)
{
    syncs++;
    errno = sync_failure;
    return sync_failure ? -1 : __real_fdatasync(fd);
}

static struct stat status_of(const char *path)
{
    struct stat status;
    assert_int_equal(stat(path, &status), 0);
    return status;
}

static void keeps_the_contract(void **state)
{
    (void)state;
    assert_int_equal(host_run("truncate -s 16M disk"), 0);
    check_store_contract("disk");
}

static void a_new_file_is_private_and_sparse(void **state)
{
    (void)state;
    assert_fails(sb_store_open(&store, "disk", SB_STORE_WRITE, &error), SB_IO, &error, "No such");
    store = must_open("disk", SB_STORE_CREATE);
    assert_true(store->extendable);
    assert_int_equal(store->ops->extend(store, 8 * SB_GIB, false), 0);
    assert_true(store->size == 8 * SB_GIB && status_of("disk").st_size == 8 * SB_GIB);
    assert_true(status_of("disk").st_blocks < 64);
    assert_int_equal(status_of("disk").st_mode & 0777, 0600);

    char block[BLOCK] = "past 32 bits";
    assert_int_equal(sb_store_write(store, block, BLOCK, 4 * SB_GIB), 0);
    assert_int_equal(sb_store_read(store, block, BLOCK, 0), 0);
    assert_true(sb_is_zero(block, BLOCK));
    assert_int_equal(sb_store_read(store, block, BLOCK, 4 * SB_GIB), 0);
    assert_string_equal(block, "past 32 bits");
    sb_store_close(store);
}

static void creating_and_preallocating_keep_the_content(void **state)
{
    (void)state;
    assert_int_equal(host_run("printf precious >disk"), 0);
    store = must_open("disk", SB_STORE_CREATE);
    assert_int_equal(store->ops->extend(store, SB_MIB, true), 0);
    assert_true(status_of("disk").st_blocks >= 2048);

    char block[BLOCK];
    assert_int_equal(sb_store_read(store, block, BLOCK, 0), 0);
    assert_string_equal(block, "precious");
    sb_store_close(store);
}

static int hold_disk(void)
{
    return sb_store_open(&store, "disk", SB_STORE_WRITE, &error);
}

static void the_lock_holds_by_any_name_until_a_kill(void **state)
{
    (void)state;
    assert_int_equal(host_run("touch disk && ln disk hard && ln -s disk soft"), 0);
    pid_t holder = host_hold(hold_disk);
    assert_int_equal(sb_store_open(&store, "hard", SB_STORE_READ, &error), SB_BUSY);
    assert_int_equal(sb_store_open(&store, "soft", SB_STORE_READ, &error), SB_BUSY);
    host_kill(holder);
    sb_store_close(must_open("hard", SB_STORE_WRITE));
}

static void other_kinds_of_file_are_refused(void **state)
{
    (void)state;
    assert_int_equal(mkfifo("fifo", 0600), 0);
    const char *const paths[] = {"fifo", ".", "/dev/null"};
    for (size_t i = 0; i < SB_COUNT_OF(paths); i++)
        assert_fails(sb_store_open(&store, paths[i], SB_STORE_READ, &error), SB_IO, &error,
                     "neither a file nor a block device");
}

static void a_failed_barrier_stands(void **state)
{
    (void)state;
    store = must_open("disk", SB_STORE_CREATE);
    sync_failure = EIO;
    assert_int_equal(store->ops->barrier(store), -EIO);
    sync_failure = 0;
    syncs = 0;
    assert_int_equal(store->ops->barrier(store), -EIO);
    assert_int_equal(syncs, 1);
    sb_store_close(store);
}

static void only_a_reader_may_do_without_a_barrier(void **state)
{
    (void)state;
    store = must_open("disk", SB_STORE_CREATE);
    struct sb_store *reader = must_open("disk", SB_STORE_PEEK);
    sync_failure = EINVAL;
    assert_int_equal(store->ops->barrier(store), -EINVAL);
    assert_int_equal(reader->ops->barrier(reader), 0);
    sync_failure = 0;
    sb_store_close(reader);
    sb_store_close(store);
}

static void uris_are_told_from_paths(void **state)
{
    (void)state;
    assert_true(sb_store_is_uri("nbd://host/name"));
    assert_true(sb_store_is_uri("nbds+unix:///?socket=s"));
    assert_false(sb_store_is_uri("nbd"));
    assert_false(sb_store_is_uri("nbd:disk"));
    assert_false(sb_store_is_uri("./nbd://disk"));
    assert_false(sb_store_is_uri(""));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        host_test(keeps_the_contract),
        host_test(a_new_file_is_private_and_sparse),
        host_test(creating_and_preallocating_keep_the_content),
        host_test(the_lock_holds_by_any_name_until_a_kill),
        host_test(other_kinds_of_file_are_refused),
        host_test(a_failed_barrier_stands),
        host_test(only_a_reader_may_do_without_a_barrier),
        cmocka_unit_test(uris_are_told_from_paths),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
