#include <errno.h>
#include <fcntl.h>
#include <sys/inotify.h>

#include "base/files.h"
#include "counter/contract.h"

enum {
    CELL_BYTES = 4096,
};

/* A disk under the page cache, with Linux's habit of calling a page clean when its write fails. */
static struct disk {
    unsigned syncs, failing_syncs;
    bool dirty, lost;
    size_t tear_at; /* if not 0, writes stop there */
} disk;

int __real_sb_pwrite_all(int fd, const void *buffer, size_t length, uint64_t offset);
int __wrap_sb_pwrite_all(int fd, const void *buffer, size_t length, uint64_t offset)
{
    disk.dirty = true;
    int rc = __real_sb_pwrite_all(fd, buffer, disk.tear_at ? disk.tear_at : length, offset);
    return disk.tear_at ? -EIO : rc;
}

int __wrap_fdatasync(int fd)
{
    (void)fd;
    disk.syncs++;
    if (!disk.dirty)
        return 0;
    disk.dirty = false;
    disk.lost = disk.failing_syncs > 0;
    disk.failing_syncs -= disk.lost;
    errno = EIO;
    return disk.lost ? -1 : 0;
}

static int set_up_default(void **state)
{
    disk = (struct disk){0};
    spec = NULL;
    return host_enter(state) || setenv("XDG_STATE_HOME", host_text("%s/a/b", host_directory()), 1);
}

static int set_up(void **state)
{
    int rc = set_up_default(state);
    spec = "file:counter";
    return rc;
}

static void the_default_is_private_and_named_by_uuid(void **state)
{
    (void)state;
    spec = NULL;
    assert_int_equal(try_request(request_for(FIRST, SB_COUNTER_WRITE)), SB_UNREACHABLE);
    assert_int_equal(host_run("test ! -e a"), 0);

    struct sb_counter *counter = must_open(FIRST, SB_COUNTER_CREATE);
    assert_string_equal(
        counter->address,
        host_text("file:%s/a/b/strongbox/ab000000-0000-0000-0000-000000000001.counter",
                  host_directory()));
    assert_int_equal(counter->default_bump, SB_BUMP_FLUSH);
    assert_int_equal(host_run("test -z \"$(find a -perm /077)\""), 0);
    sb_counter_close(counter);
}

static void the_address_is_absolute(void **state)
{
    (void)state;
    struct sb_counter *counter = must_open(FIRST, SB_COUNTER_CREATE);
    assert_string_equal(counter->address, host_text("file:%s/counter", host_directory()));
    sb_counter_close(counter);
}

static void a_named_directory_is_never_made(void **state)
{
    (void)state;
    spec = "file:unmounted/counter";
    assert_fails(try_request(request_for(FIRST, SB_COUNTER_CREATE)), SB_UNREACHABLE, &error,
                 "No such file");
}

static void a_bump_is_one_sync(void **state)
{
    (void)state;
    struct sb_counter *counter = must_open(FIRST, SB_COUNTER_CREATE);
    disk.syncs = 0;
    for (unsigned version = 0; version < 10; version++) {
        must_bump(counter, FIRST, version, version + 1);
        assert_false(disk.dirty);
    }
    assert_int_equal(disk.syncs, 10);
    sb_counter_close(counter);
}

static void a_read_syncs_what_a_killed_writer_left(void **state)
{
    (void)state;
    make_counter(FIRST, 1);
    disk.dirty = true;
    struct sb_counter *counter = must_open(FIRST, SB_COUNTER_READ);
    expect_version(counter, FIRST, 1);
    assert_false(disk.dirty);
    sb_counter_close(counter);
}

static void a_failed_sync_is_cured_only_by_writing_again(void **state)
{
    (void)state;
    struct sb_counter *counter = must_open(FIRST, SB_COUNTER_CREATE);
    disk.failing_syncs = 2;
    must_bump(counter, FIRST, 0, 1);
    assert_false(disk.lost || disk.dirty);

    disk.failing_syncs = 1000;
    assert_int_equal(try_bump(counter, FIRST, 1, 2), SB_UNREACHABLE);
    sb_counter_close(counter);
}

static void a_torn_write_leaves_the_value_before(void **state)
{
    (void)state;
    make_counter(FIRST, 1);
    for (unsigned version = 1; version < 176; version++) {
        struct sb_counter *counter = must_open(FIRST, SB_COUNTER_WRITE);
        struct sb_counter_value from = value_of(FIRST, version);
        struct sb_counter_value to = value_of(FIRST, 1000 + version);
        disk.tear_at = version;
        assert_int_equal(counter->ops->write(counter, &from, &to, &error), SB_UNREACHABLE);
        disk.tear_at = 0;
        sb_counter_close(counter);

        counter = must_open(FIRST, SB_COUNTER_WRITE);
        expect_version(counter, FIRST, version);
        must_bump(counter, FIRST, version, version + 1);
        sb_counter_close(counter);
    }
}

static enum sb_status try_create(enum volume volume, bool force)
{
    struct sb_counter_request request = request_for(volume, SB_COUNTER_CREATE);
    request.force = force;
    return try_request(request);
}

static void another_volumes_file_is_taken_only_by_force(void **state)
{
    (void)state;
    make_counter(FIRST, 1);
    assert_fails(try_create(SECOND, false), SB_BUSY, &error,
                 "belongs to volume ab000000-0000-0000-0000-000000000001");
    struct sb_counter *counter = must_open(SECOND, SB_COUNTER_WRITE);
    expect_version(counter, FIRST, 1);
    sb_counter_close(counter);

    assert_int_equal(try_create(SECOND, true), SB_OK);
    make_counter(SECOND, 1);
}

static void a_damaged_file_is_unreachable_until_forced(void **state)
{
    (void)state;
    make_counter(FIRST, 1);
    SB_AUTO_CLOSE int fd = open("counter", O_WRONLY);
    assert_int_equal(sb_pwrite_all(fd, "rot", 3, 100), 0);
    assert_int_equal(sb_pwrite_all(fd, "rot", 3, CELL_BYTES + 100), 0);

    struct sb_counter *counter = must_open(FIRST, SB_COUNTER_WRITE);
    assert_fails(try_read(counter), SB_UNREACHABLE, &error, "damaged");
    sb_counter_close(counter);
    assert_fails(try_create(FIRST, false), SB_BUSY, &error, sb_term(OVERWRITE));
    assert_int_equal(try_create(FIRST, true), SB_OK);
    make_counter(FIRST, 2);
}

static void a_file_that_is_no_counter_is_never_written(void **state)
{
    (void)state;
    const char *const makers[] = {"echo thesis", "head -c 8192 /dev/zero; echo thesis"};
    for (size_t i = 0; i < SB_COUNT_OF(makers); i++) {
        assert_int_equal(host_run(host_text("(%s) | tee copy >counter", makers[i])), 0);
        assert_fails(try_create(FIRST, true), SB_BUSY, &error, "not a counter file");
        struct sb_counter *counter = must_open(FIRST, SB_COUNTER_WRITE);
        assert_int_equal(try_bump(counter, FIRST, 0, 1), SB_UNREACHABLE);
        sb_counter_close(counter);
        assert_int_equal(host_run("cmp counter copy"), 0);
    }
    assert_int_equal(host_run("rm counter && mkfifo counter"), 0);
    assert_int_equal(try_create(FIRST, true), SB_BUSY);
}

/* Opening a device can act on it, and a keyless erase takes the path from an untrusted record. */
static void only_a_regular_file_is_ever_opened(void **state)
{
    (void)state;
    assert_int_equal(host_run("mkfifo counter"), 0);
    SB_AUTO_CLOSE int watch = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    assert_true(inotify_add_watch(watch, "counter", IN_OPEN) >= 0);
    for (enum sb_counter_mode mode = SB_COUNTER_PEEK; mode <= SB_COUNTER_CREATE; mode++)
        assert_fails(try_request(request_for(FIRST, mode)),
                     mode == SB_COUNTER_CREATE ? SB_BUSY : SB_UNREACHABLE, &error,
                     "not a counter file");
    struct inotify_event event;
    assert_int_equal(read(watch, &event, sizeof(event)), -1);
}

static void a_creation_that_was_cut_is_finished(void **state)
{
    (void)state;
    for (int bytes = 0; bytes <= 2 * CELL_BYTES; bytes += CELL_BYTES) {
        assert_int_equal(host_run(host_text("head -c %d /dev/zero >counter", bytes)), 0);
        make_counter(FIRST, 1);
    }
}

static void a_replaced_file_confirms_no_bump(void **state)
{
    (void)state;
    make_counter(FIRST, 1);
    struct sb_counter *counter = must_open(FIRST, SB_COUNTER_WRITE);
    assert_int_equal(host_run("cp counter copy && mv copy counter"), 0);
    assert_int_equal(try_bump(counter, FIRST, 1, 2), SB_UNREACHABLE);
    assert_int_equal(counter->ops->release(counter, &error), SB_UNREACHABLE);
    assert_int_equal(access("counter", F_OK), 0);
    sb_counter_close(counter);
}

int main(void)
{
#define TEST(test) cmocka_unit_test_setup_teardown(test, set_up, host_leave)
    const struct CMUnitTest tests[] = {
        TEST(the_default_is_private_and_named_by_uuid),
        TEST(the_address_is_absolute),
        TEST(a_named_directory_is_never_made),
        TEST(a_bump_is_one_sync),
        TEST(a_read_syncs_what_a_killed_writer_left),
        TEST(a_failed_sync_is_cured_only_by_writing_again),
        TEST(a_torn_write_leaves_the_value_before),
        TEST(another_volumes_file_is_taken_only_by_force),
        TEST(a_damaged_file_is_unreachable_until_forced),
        TEST(a_file_that_is_no_counter_is_never_written),
        TEST(only_a_regular_file_is_ever_opened),
        TEST(a_creation_that_was_cut_is_finished),
        TEST(a_replaced_file_confirms_no_bump),
    };
    return run_counter_contract(set_up_default) + cmocka_run_group_tests(tests, NULL, NULL);
}
