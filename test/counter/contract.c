#include "counter/contract.h"

#include "base/bytes.h"

const char *spec;
const uint8_t device_key[SB_COUNTER_KEY_BYTES] = "the key that the RPMB was given";
struct sb_error error;

/* They start alike, so both want the same TPM index. A TPM drops a secret's closing zeros. */
static const uint8_t uuids[][SB_UUID_BYTES] = {{0xab, [15] = 1}, {0xab, [15] = 2}};
static const uint8_t secrets[][SB_COUNTER_KEY_BYTES] = {"the first volume's secret", {[31] = 2}};

struct sb_counter_request request_for(enum volume volume, enum sb_counter_mode mode)
{
    return (struct sb_counter_request){
        .spec = spec,
        .mode = mode,
        .uuid = uuids[volume],
        .secret = secrets[volume],
        .device_key = device_key,
    };
}

static struct sb_counter *open_request(struct sb_counter_request request)
{
    struct sb_counter *counter;
    if (sb_counter_open(&counter, &request, &error) == SB_OK)
        counter->patience_ms = 0; /* so that a bump which must fail does so at once */
    return counter;
}

struct sb_counter *must_open(enum volume volume, enum sb_counter_mode mode)
{
    struct sb_counter *counter = open_request(request_for(volume, mode));
    if (!counter)
        fail_msg("%s", error.message);
    return counter;
}

enum sb_status try_request(struct sb_counter_request request)
{
    struct sb_counter *counter = open_request(request);
    enum sb_status status = counter ? SB_OK : error.status;
    sb_counter_close(counter);
    return status;
}

struct sb_counter_value value_of(enum volume volume, unsigned version)
{
    struct sb_counter_value value = {SB_COUNTER_MAGIC};
    memcpy(value.bytes + SB_COUNTER_MAGIC_BYTES, uuids[volume], SB_UUID_BYTES);
    sb_put_be32(value.bytes + SB_COUNTER_VALUE_BYTES - 4, version);
    return version ? value : (struct sb_counter_value){0};
}

enum sb_status try_bump(struct sb_counter *counter, enum volume volume, unsigned from, unsigned to)
{
    struct sb_counter_value values[] = {value_of(volume, from), value_of(volume, to)};
    return sb_counter_bump(counter, &values[0], &values[1], &error);
}

void must_bump(struct sb_counter *counter, enum volume volume, unsigned from, unsigned to)
{
    assert_succeeds(try_bump(counter, volume, from, to), &error);
}

enum sb_status try_read(struct sb_counter *counter)
{
    return counter->ops->read(counter, &(struct sb_counter_value){0}, &error);
}

void expect_version(struct sb_counter *counter, enum volume volume, unsigned version)
{
    struct sb_counter_value expected = value_of(volume, version);
    struct sb_counter_value actual;
    assert_succeeds(counter->ops->read(counter, &actual, &error), &error);
    assert_memory_equal(&actual, &expected, sizeof(actual));
}

void make_counter(enum volume volume, unsigned version)
{
    struct sb_counter *counter = must_open(volume, SB_COUNTER_CREATE);
    must_bump(counter, volume, 0, version);
    sb_counter_close(counter);
}

static void expect_stored(enum volume volume, enum sb_counter_mode mode, unsigned version)
{
    struct sb_counter *counter = must_open(volume, mode);
    expect_version(counter, volume, version);
    sb_counter_close(counter);
}

static void a_missing_counter_is_unreachable(void **state)
{
    (void)state;
    make_counter(SECOND, 1);
    for (enum sb_counter_mode mode = SB_COUNTER_PEEK; mode <= SB_COUNTER_WRITE; mode++)
        assert_int_equal(try_request(request_for(FIRST, mode)), SB_UNREACHABLE);
}

static void bumps_last_and_are_found_by_spec_or_address(void **state)
{
    (void)state;
    struct sb_counter *counter = must_open(FIRST, SB_COUNTER_CREATE);
    assert_false(counter->absent);
    for (unsigned version = 0; version < 7; version++) {
        expect_version(counter, FIRST, version);
        must_bump(counter, FIRST, version, version + 1);
    }
    const char *address = host_text("%s", counter->address);
    sb_counter_close(counter);

    expect_stored(FIRST, SB_COUNTER_READ, 7);
    spec = address;
    counter = must_open(FIRST, SB_COUNTER_WRITE);
    assert_string_equal(counter->address, address);
    must_bump(counter, FIRST, 7, 8);
    sb_counter_close(counter);
    expect_stored(FIRST, SB_COUNTER_PEEK, 8);
}

static void a_bump_moves_only_from_its_base(void **state)
{
    (void)state;
    make_counter(FIRST, 5);
    struct sb_counter *counter = must_open(FIRST, SB_COUNTER_WRITE);
    must_bump(counter, FIRST, 5, 6);
    assert_fails(try_bump(counter, FIRST, 5, 7), SB_UNREACHABLE, &error, "something else");
    assert_int_equal(try_bump(counter, FIRST, 0, 7), SB_UNREACHABLE);
    must_bump(counter, FIRST, 5, 6); /* the same bump again, as after a lost reply */
    expect_version(counter, FIRST, 6);
    sb_counter_close(counter);
}

static void an_orphan_is_used_again(void **state)
{
    (void)state;
    struct sb_counter *counter = must_open(FIRST, SB_COUNTER_CREATE);
    const char *address = host_text("%s", counter->address);
    sb_counter_close(counter);

    for (unsigned version = 0; version < 2; version++) {
        counter = must_open(FIRST, SB_COUNTER_CREATE);
        assert_string_equal(counter->address, address);
        expect_version(counter, FIRST, version);
        must_bump(counter, FIRST, version, version + 1);
        sb_counter_close(counter);
    }
}

static int hold_counter(void)
{
    return open_request(request_for(FIRST, SB_COUNTER_READ)) ? 0 : -1;
}

static void the_lock_keeps_a_copy_out_until_a_kill(void **state)
{
    (void)state;
    make_counter(FIRST, 1);
    pid_t holder = host_hold(hold_counter);
    for (enum sb_counter_mode mode = SB_COUNTER_READ; mode <= SB_COUNTER_CREATE; mode++) {
        struct sb_counter_request request = request_for(FIRST, mode);
        request.force = request.take_slot = true;
        assert_fails(try_request(request), SB_BUSY, &error, "in use");
    }
    expect_stored(FIRST, SB_COUNTER_PEEK, 1);
    host_kill(holder);
    expect_stored(FIRST, SB_COUNTER_WRITE, 1);
}

static void a_peek_does_not_drop_the_lock(void **state)
{
    (void)state;
    make_counter(FIRST, 1);
    struct sb_counter *counter = must_open(FIRST, SB_COUNTER_WRITE);
    expect_stored(FIRST, SB_COUNTER_PEEK, 1);
    assert_int_equal(try_request(request_for(FIRST, SB_COUNTER_WRITE)), SB_BUSY);
    sb_counter_close(counter);
}

static void two_volumes_share_a_place(void **state)
{
    (void)state;
    struct sb_counter *first = must_open(FIRST, SB_COUNTER_CREATE);
    struct sb_counter *second = must_open(SECOND, SB_COUNTER_CREATE);
    for (unsigned version = 0; version < 3; version++) {
        must_bump(first, FIRST, version, version + 1);
        must_bump(second, SECOND, version, version + 1);
    }
    sb_counter_close(first);
    sb_counter_close(second);
    expect_stored(FIRST, SB_COUNTER_WRITE, 3);
    expect_stored(SECOND, SB_COUNTER_WRITE, 3);
}

static void release_frees_one_counter(void **state)
{
    (void)state;
    make_counter(FIRST, 1);
    make_counter(SECOND, 2);
    struct sb_counter *counter = must_open(FIRST, SB_COUNTER_WRITE);
    assert_succeeds(counter->ops->release(counter, &error), &error);
    sb_counter_close(counter);

    assert_int_equal(try_request(request_for(FIRST, SB_COUNTER_READ)), SB_UNREACHABLE);
    expect_stored(SECOND, SB_COUNTER_CREATE, 2);
    expect_stored(FIRST, SB_COUNTER_CREATE, 0);
}

static void a_listed_counter_is_freed_unless_it_is_in_use(void **state)
{
    (void)state;
    make_counter(FIRST, 1);
    make_counter(SECOND, 2);
    SB_AUTO(sb_counter_list_clear) struct sb_counter_list list;
    assert_succeeds(sb_counter_list(&list, spec, device_key, &error), &error);
    assert_int_equal(list.count, 2);
    assert_memory_equal(list.entries[0].uuid, uuids[FIRST], SB_UUID_BYTES);
    assert_memory_equal(list.entries[1].uuid, uuids[SECOND], SB_UUID_BYTES);
    assert_false(list.entries[0].empty);

    struct sb_counter *counter = must_open(FIRST, SB_COUNTER_READ);
    assert_fails(sb_counter_free(&list.entries[0], device_key, &error), SB_BUSY, &error, "in use");
    sb_counter_close(counter);
    assert_succeeds(sb_counter_free(&list.entries[0], device_key, &error), &error);
    assert_int_equal(try_request(request_for(FIRST, SB_COUNTER_READ)), SB_UNREACHABLE);
    expect_stored(SECOND, SB_COUNTER_READ, 2);
}

static void a_new_counter_leaves_no_orphan_beside_it(void **state)
{
    (void)state;
    sb_counter_close(must_open(FIRST, SB_COUNTER_CREATE));
    make_counter(SECOND, 1);
    SB_AUTO(sb_counter_list_clear) struct sb_counter_list list;
    assert_succeeds(sb_counter_list(&list, spec, device_key, &error), &error);
    assert_int_equal(list.count, 1);
}

int run_counter_contract(CMFixtureFunction set_up)
{
#define TEST(test) cmocka_unit_test_setup_teardown(test, set_up, host_leave)
    const struct CMUnitTest contract[] = {
        TEST(a_missing_counter_is_unreachable),
        TEST(bumps_last_and_are_found_by_spec_or_address),
        TEST(a_bump_moves_only_from_its_base),
        TEST(an_orphan_is_used_again),
        TEST(the_lock_keeps_a_copy_out_until_a_kill),
        TEST(a_peek_does_not_drop_the_lock),
        TEST(two_volumes_share_a_place),
        TEST(release_frees_one_counter),
        TEST(a_listed_counter_is_freed_unless_it_is_in_use),
        TEST(a_new_counter_leaves_no_orphan_beside_it),
    };
    return cmocka_run_group_tests(contract, NULL, NULL);
}
