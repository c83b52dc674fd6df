/* What each command does and answers, when it is right and when it is wrong. */
#include <errno.h>
#include <sys/socket.h>

#include "frontend/nbd/protocol.h"
#include "nbd/harness.h"

static void any_offset_and_length_work(void **state)
{
    static const uint32_t lengths[] = {1,         4095,       16 << 10, (128 << 10) - 1,
                                       128 << 10, 1000 << 10, 32 << 20};
    struct harness *harness = *state;
    SB_AUTO_FREE uint8_t *data = malloc(32 * SB_MIB);
    SB_AUTO_FREE uint8_t *back = malloc(32 * SB_MIB);
    for (int structured = 0; structured < 2; structured++) {
        struct nbd_handle *nbd = client_connect(harness, "disk", structured);
        for (size_t i = 0; i < SB_COUNT_OF(lengths); i++) {
            uint64_t offset = 4096 * i + 13 + structured;
            fill(data, lengths[i], offset);
            assert_int_equal(nbd_pwrite(nbd, data, lengths[i], offset, 0), 0);
            assert_int_equal(memcmp(harness->disk.bytes + offset, data, lengths[i]), 0);
            assert_int_equal(nbd_pread(nbd, back, lengths[i], offset, 0), 0);
            assert_int_equal(memcmp(back, data, lengths[i]), 0);
        }
        nbd_close(nbd);
    }
    /* Only the first piece of each began inside a block. */
    assert_int_equal(ram_count(&harness->disk, &harness->disk.unaligned_writes),
                     2 * SB_COUNT_OF(lengths));
}

struct chunks {
    unsigned count;
    uint64_t forbidden;
};

/* NOLINTNEXTLINE(readability-non-const-parameter): the type is libnbd's */
static int note_chunk(void *context, const void *data, size_t length, uint64_t offset,
                      unsigned status, int *error)
{
    struct chunks *chunks = context;
    (void)data, (void)error;
    if (status == LIBNBD_READ_DATA) {
        assert_false(offset <= chunks->forbidden && chunks->forbidden < offset + length);
        chunks->count++;
    }
    return 0;
}

static void a_read_is_not_fragmented_on_request(void **state)
{
    SB_AUTO_FREE uint8_t *data = malloc(SB_MIB);
    struct harness *harness = *state;
    struct nbd_handle *nbd = client_connect(harness, "disk", true);
    struct chunks chunks = {.forbidden = UINT64_MAX};
    nbd_chunk_callback callback = {note_chunk, &chunks, NULL};
    assert_int_equal(nbd_pread_structured(nbd, data, SB_MIB, 0, callback, LIBNBD_CMD_FLAG_DF), 0);
    assert_int_equal(chunks.count, 1);
    assert_int_equal(memcmp(data, harness->disk.bytes, SB_MIB), 0);
    nbd_close(nbd);
}

static void a_failed_read_sends_an_error_and_none_of_the_bad_data(void **state)
{
    struct harness *harness = *state;
    const uint64_t bad = 32 * SB_MIB - 1;
    RAM_SET(&harness->disk, bad_offset, bad);
    RAM_SET(&harness->disk, failure, -EBADMSG);

    SB_AUTO_CLOSE int fd = raw_open(harness);
    raw_request(fd, NBD_CMD_READ, 0, 1, 0, 32 * SB_MIB);
    assert_int_equal(raw_reply(fd, NULL), 5);
    raw_request(fd, NBD_CMD_READ, 0, 2, bad, 1);
    assert_int_equal(raw_reply(fd, NULL), 5);
    raw_expect_service(harness, fd);

    SB_AUTO_FREE uint8_t *data = malloc(SB_MIB);
    struct nbd_handle *nbd = client_connect(harness, "disk", true);
    struct chunks chunks = {.forbidden = bad};
    for (size_t length = 4096; length <= SB_MIB; length *= 16) {
        nbd_chunk_callback callback = {note_chunk, &chunks, NULL};
        assert_int_equal(nbd_pread_structured(nbd, data, length, bad - length / 2, callback, 0),
                         -1);
        assert_int_equal(nbd_get_errno(), EIO);
    }
    assert_int_equal(nbd_pread(nbd, data, SB_MIB, 0, 0), 0);
    nbd_close(nbd);
}

static void failures_of_the_export_reach_the_client(void **state)
{
    static const int errors[][2] = {
        {ENOSPC, ENOSPC}, {EDQUOT, ENOSPC}, {EROFS, EPERM}, {EBADMSG, EIO}, {ETIMEDOUT, EIO}};
    struct harness *harness = *state;
    SB_AUTO_FREE uint8_t *data = calloc(1, SB_MIB);
    struct nbd_handle *nbd = client_connect(harness, "disk", true);
    RAM_SET(&harness->disk, bad_offset, SB_MIB / 2);
    for (size_t i = 0; i < SB_COUNT_OF(errors); i++) {
        RAM_SET(&harness->disk, failure, -errors[i][0]);
        RAM_SET(&harness->disk, flush_result, -errors[i][0]);
        assert_int_equal(nbd_pwrite(nbd, data, SB_MIB, 0, 0), -1);
        assert_int_equal(nbd_get_errno(), errors[i][1]);
        assert_int_equal(nbd_trim(nbd, SB_MIB, 0, 0), -1);
        assert_int_equal(nbd_get_errno(), errors[i][1]);
        assert_int_equal(nbd_flush(nbd, 0), -1);
        assert_int_equal(nbd_get_errno(), errors[i][1]);
        assert_int_equal(nbd_pwrite(nbd, data, 1, 0, LIBNBD_CMD_FLAG_FUA), -1);
        assert_int_equal(nbd_get_errno(), errors[i][1]);
    }
    nbd_close(nbd);
}

struct extents {
    size_t count;
    uint32_t words[16];
};

/* NOLINTNEXTLINE(readability-non-const-parameter): the type is libnbd's */
static int note_extents(void *context, const char *name, uint64_t offset, uint32_t *words,
                        size_t count, int *error)
{
    struct extents *extents = context;
    (void)name, (void)offset, (void)error;
    assert_in_range(count, 2, SB_COUNT_OF(extents->words));
    extents->count = count;
    memcpy(extents->words, words, count * sizeof(*words));
    return 0;
}

static void zeroing_makes_holes_that_block_status_shows(void **state)
{
    struct harness *harness = *state;
    SB_AUTO_FREE uint8_t *data = malloc(SB_MIB);
    struct nbd_handle *nbd = client_connect(harness, "disk", true);
    fill(data, SB_MIB, 2);
    assert_int_equal(nbd_pwrite(nbd, data, SB_MIB, 0, 0), 0);
    assert_int_equal(nbd_zero(nbd, 8192, 8192, LIBNBD_CMD_FLAG_FAST_ZERO), 0);
    assert_int_equal(nbd_zero(nbd, 10, 1, LIBNBD_CMD_FLAG_NO_HOLE), 0);
    assert_int_equal(nbd_trim(nbd, DISK_BYTES - 65536, 65536, 0), 0);
    assert_true(sb_is_zero(harness->disk.bytes + 1, 10));
    assert_true(sb_is_zero(harness->disk.bytes + 65536, SB_MIB));

    struct extents extents = {0};
    nbd_extent_callback callback = {note_extents, &extents, NULL};
    const uint32_t expected[] = {8092, 0, 8192, 3, 49152, 0, SB_MIB - 65436, 3};
    assert_int_equal(nbd_block_status(nbd, SB_MIB, 100, callback, 0), 0);
    assert_int_equal(extents.count, SB_COUNT_OF(expected));
    assert_memory_equal(extents.words, expected, sizeof(expected));

    assert_int_equal(nbd_block_status(nbd, SB_MIB, 100, callback, LIBNBD_CMD_FLAG_REQ_ONE), 0);
    assert_int_equal(extents.count, 2);
    assert_int_equal(extents.words[0], 8092);

    RAM_SET(&harness->disk, failure, -EBADMSG);
    assert_int_equal(nbd_block_status(nbd, SB_MIB, 0, callback, 0), -1);
    assert_int_equal(nbd_get_errno(), EIO);
    nbd_close(nbd);
}

static void zeros_that_may_not_be_a_hole_are_written(void **state)
{
    struct harness *harness = *state;
    struct ram *disk = &harness->disk;
    const uint32_t no_hole = LIBNBD_CMD_FLAG_NO_HOLE;
    const uint32_t length = DISK_BYTES - 2; /* more than a write may carry */
    struct nbd_handle *nbd = client_connect(harness, "disk", true);
    memset(disk->bytes, 1, DISK_BYTES);

    assert_int_equal(nbd_zero(nbd, length, 1, no_hole | LIBNBD_CMD_FLAG_FAST_ZERO), -1);
    assert_int_equal(nbd_get_errno(), ENOTSUP);
    assert_null(memchr(disk->bytes, 0, DISK_BYTES));

    assert_int_equal(nbd_zero(nbd, length, 1, no_hole | LIBNBD_CMD_FLAG_FUA), 0);
    assert_int_equal(ram_count(disk, &disk->flushes), 1);
    assert_int_equal(ram_count(disk, &disk->unaligned_writes), 1);
    assert_true(sb_is_zero(disk->bytes + 1, length));
    assert_int_equal(disk->bytes[0] + disk->bytes[DISK_BYTES - 1], 2);
    assert_null(memchr(disk->written, false, DISK_BYTES / 4096));

    RAM_SET(disk, failure, -ENOSPC);
    assert_int_equal(nbd_zero(nbd, SB_MIB, 0, no_hole), -1);
    assert_int_equal(nbd_get_errno(), ENOSPC);
    nbd_close(nbd);
}

static void bad_requests_get_errors_and_change_nothing(void **state)
{
    static const struct {
        uint16_t type, flags;
        uint64_t offset;
        uint32_t length, error;
    } cases[] = {
        {NBD_CMD_READ, 0, DISK_BYTES, 1, 22},
        {NBD_CMD_READ, 0, UINT64_MAX, 2, 22},
        {NBD_CMD_READ, 0, 0, 32 * SB_MIB + 1, 22},
        {NBD_CMD_READ, 0, 0, UINT32_MAX, 22},
        {NBD_CMD_READ, NBD_CMD_FLAG_DF, 0, 1, 22}, /* was not negotiated */
        {NBD_CMD_WRITE, 0, DISK_BYTES - 1, 2, 28},
        {NBD_CMD_WRITE, 0, UINT64_MAX - 1, 200000, 28},
        {NBD_CMD_WRITE, 0, 0, 32 * SB_MIB + 1, 22},
        {NBD_CMD_WRITE, 1 << 15, 0, 4096, 22},
        {NBD_CMD_TRIM, 0, 1, DISK_BYTES, 22},
        {NBD_CMD_TRIM, NBD_CMD_FLAG_NO_HOLE, 0, 4096, 22},
        {NBD_CMD_WRITE_ZEROES, 0, 1, UINT32_MAX, 28},
        {NBD_CMD_FLUSH, 0, 0, 1, 22},
        {NBD_CMD_BLOCK_STATUS, 0, 0, 4096, 22}, /* was not negotiated */
        {5, 0, 0, 4096, 22},
        {UINT16_MAX, 0, 0, UINT32_MAX, 22},
        {NBD_CMD_READ, NBD_CMD_FLAG_FUA, DISK_BYTES, 0, 0},
        {NBD_CMD_WRITE, 0, 0, 0, 0},
        {NBD_CMD_TRIM, 0, 0, 0, 0},
    };
    struct harness *harness = *state;
    SB_AUTO_FREE uint8_t *payload = calloc(1, 32 * SB_MIB + 1);
    SB_AUTO_CLOSE int fd = raw_open(harness);
    for (size_t i = 0; i < SB_COUNT_OF(cases); i++) {
        uint64_t cookie = 0;
        raw_request(fd, cases[i].type, cases[i].flags, i, cases[i].offset, cases[i].length);
        if (cases[i].type == NBD_CMD_WRITE)
            raw_send(fd, payload, cases[i].length);
        assert_int_equal(raw_reply(fd, &cookie), cases[i].error);
        assert_int_equal(cookie, i);
        raw_expect_service(harness, fd);
    }
    fill(payload, SB_MIB, 1);
    assert_int_equal(memcmp(harness->disk.bytes, payload, SB_MIB), 0);
    assert_int_equal(ram_count(&harness->disk, &harness->disk.writes), 0);

    struct nbd_handle *nbd = client_connect(harness, "disk", true);
    assert_int_equal(nbd_pread(nbd, payload, 32 * SB_MIB + 1, 0, 0), -1);
    assert_int_equal(nbd_get_errno(), EOVERFLOW);
    nbd_close(nbd);
}

static void a_read_only_export_refuses_changes(void **state)
{
    struct nbd_handle *nbd = client_connect(*state, "other", true);
    assert_int_equal(nbd_pwrite(nbd, "x", 1, 0, 0), -1);
    assert_int_equal(nbd_get_errno(), EPERM);
    assert_int_equal(nbd_trim(nbd, 4096, 0, 0), -1);
    assert_int_equal(nbd_get_errno(), EPERM);
    assert_int_equal(nbd_zero(nbd, 4096, 0, 0), -1);
    assert_int_equal(nbd_get_errno(), EPERM);
    assert_int_equal(nbd_flush(nbd, 0), 0);
    nbd_close(nbd);
}

static void a_stream_out_of_step_ends_only_its_connection(void **state)
{
    struct harness *harness = *state;
    SB_AUTO_CLOSE int bystander = raw_open(harness);
    int fd = raw_open(harness);
    raw_send(fd, "these bytes are not a request", 28);
    assert_int_equal(raw_expect_end(fd), 0);

    fd = raw_open(harness);
    raw_request(fd, NBD_CMD_WRITE, 0, 1, 0, UINT32_MAX);
    assert_int_equal(raw_expect_end(fd), 0);

    fd = raw_open(harness);
    raw_request(fd, NBD_CMD_WRITE, 0, 1, 0, 4096);
    raw_send(fd, "cut short", 9);
    shutdown(fd, SHUT_WR);
    assert_int_equal(raw_reply(fd, NULL), 5);
    assert_int_equal(raw_expect_end(fd), 0);

    assert_int_equal(ram_count(&harness->disk, &harness->disk.writes), 0);
    raw_expect_service(harness, bystander);
}

static void requests_may_arrive_a_byte_at_a_time(void **state)
{
    struct harness *harness = *state;
    SB_AUTO_CLOSE int fd = raw_open(harness);
    uint8_t bytes[28 + 5] = {[28] = 'h', 'e', 'l', 'l', 'o'};
    raw_encode(bytes, NBD_CMD_WRITE, 0, 1, 3, 5);
    for (size_t i = 0; i < sizeof(bytes); i++) {
        raw_send(fd, bytes + i, 1);
        sb_sleep_ms(1);
    }
    assert_int_equal(raw_reply(fd, NULL), 0);
    assert_memory_equal(harness->disk.bytes + 3, "hello", 5);
}

static void writes_are_made_for_a_client_that_did_not_wait(void **state)
{
    enum {
        WRITES = 1000, /* more than the server takes in at once */
        BYTES = 28 + 1
    };
    struct harness *harness = *state;
    uint8_t bytes[WRITES * BYTES + 28] = {0};
    for (unsigned i = 0; i < WRITES; i++)
        raw_encode(bytes + i * BYTES, NBD_CMD_WRITE, 0, i, i, 1);
    raw_encode(bytes + WRITES * BYTES, NBD_CMD_DISC, 0, 0, 0, 0);

    int fd = raw_open(harness);
    RAM_SET(&harness->disk, stalled, true);
    raw_send(fd, bytes, sizeof(bytes));
    close(fd);
    RAM_SET(&harness->disk, stalled, false);
    EVENTUALLY(harness_info(harness).clients == 0);
    assert_true(sb_is_zero(harness->disk.bytes, WRITES));
}

static void durable_changes_are_answered_only_after_a_flush(void **state)
{
    static const uint16_t types[] = {NBD_CMD_WRITE, NBD_CMD_TRIM, NBD_CMD_WRITE_ZEROES,
                                     NBD_CMD_FLUSH};
    struct harness *harness = *state;
    struct ram *disk = &harness->disk;
    SB_AUTO_CLOSE int fd = raw_open(harness);
    RAM_SET(disk, holds_flushes, true);
    for (unsigned i = 0; i < SB_COUNT_OF(types); i++) {
        bool flush = types[i] == NBD_CMD_FLUSH;
        raw_request(fd, types[i], !flush, 1, flush ? 0 : 8192 + i, !flush);
        raw_send(fd, "", types[i] == NBD_CMD_WRITE);
        EVENTUALLY(ram_count(disk, &disk->flushes) == i + 1);
        assert_true(flush || disk->bytes[8192 + i] == 0); /* the change came first */
        raw_expect_service(harness, fd);                  /* and its reply does not */
        ram_commit(disk);
        assert_int_equal(raw_reply(fd, NULL), 0);
    }
}

static void queued_writes_share_a_commit(void **state)
{
    enum {
        WRITES = 100, /* more than there are threads, or buffers for one connection */
    };
    struct harness *harness = *state;
    struct ram *disk = &harness->disk;
    SB_AUTO_CLOSE int fd = raw_open(harness);
    static const uint8_t data[128 << 10];
    RAM_SET(disk, holds_flushes, true);
    for (unsigned i = 1; i <= WRITES; i++) {
        raw_request(fd, NBD_CMD_WRITE, 0, i, i * sizeof(data), sizeof(data));
        raw_send(fd, data, sizeof(data));
    }
    EVENTUALLY(ram_count(disk, &disk->writes) == WRITES);
    raw_expect_service(harness, fd);
    assert_false(raw_is_readable(fd));

    RAM_SET(disk, holds_flushes, false);
    ram_commit(disk);
    for (unsigned i = 0; i < WRITES; i++)
        assert_int_equal(raw_reply(fd, NULL), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        HARNESS_TEST(any_offset_and_length_work),
        HARNESS_TEST(a_read_is_not_fragmented_on_request),
        HARNESS_TEST(a_failed_read_sends_an_error_and_none_of_the_bad_data),
        HARNESS_TEST(failures_of_the_export_reach_the_client),
        HARNESS_TEST(zeroing_makes_holes_that_block_status_shows),
        HARNESS_TEST(zeros_that_may_not_be_a_hole_are_written),
        HARNESS_TEST(bad_requests_get_errors_and_change_nothing),
        HARNESS_TEST(a_read_only_export_refuses_changes),
        HARNESS_TEST(a_stream_out_of_step_ends_only_its_connection),
        HARNESS_TEST(requests_may_arrive_a_byte_at_a_time),
        HARNESS_TEST(writes_are_made_for_a_client_that_did_not_wait),
        HARNESS_TEST(durable_changes_are_answered_only_after_a_flush),
        cmocka_unit_test_setup_teardown(queued_writes_share_a_commit,
                                        harness_setup_flushing_every_write, harness_teardown),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
