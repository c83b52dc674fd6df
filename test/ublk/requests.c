/* Requests and their workers, with a file in place of the kernel's copy of the data. */
#include <errno.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "base/util.h"
#include "frontend/ublk/workers.h"
#include "nbd/ram.h"
#include "support/unit.h"

enum {
    TAGS = 64,
    PATIENCE_MS = 60000,
};

static struct ram ram;
static struct sb_export export;
static struct sb_ublk_request requests[TAGS];
static atomic_uint answers;
static int data_fd;
static void *buffer;

#define EVENTUALLY(condition)                                                                      \
    for (uint64_t deadline = sb_now_ms() + PATIENCE_MS; !(condition); sb_sleep_ms(1))              \
    assert_true(sb_now_ms() < deadline)

static void count_answer(struct sb_ublk_request *request)
{
    (void)request;
    answers++;
}

static int set_up(void **state)
{
    (void)state;
    export = ram_open(&ram, "", 4 * SB_MIB);
    answers = 0;
    buffer = sb_ublk_buffer_new();
    data_fd = memfd_create("data", 0);
    return ftruncate(data_fd, (off_t)TAGS * SB_UBLK_MAX_REQUEST) || sb_ublk_workers_retain();
}

static int tear_down(void **state)
{
    (void)state;
    sb_ublk_workers_release();
    sb_ublk_buffer_free(buffer);
    ram_close(&ram);
    return close(data_fd);
}

/* As a queue does. Returns whether it was served on this thread. */
static bool issue(unsigned tag, uint32_t op_flags, uint64_t offset, uint32_t length)
{
    struct sb_ublk_request *request = &requests[tag];
    *request = (struct sb_ublk_request){
        .export = &export,
        .data_fd = data_fd,
        .data_position = (uint64_t)tag * SB_UBLK_MAX_REQUEST,
        .answer = count_answer,
    };
    sb_ublk_request_begin(request, &(struct ublksrv_io_desc){
                                       .op_flags = op_flags,
                                       .start_sector = offset >> UBLK_SECTOR_SHIFT,
                                       .nr_sectors = length >> UBLK_SECTOR_SHIFT,
                                   });
    bool here = sb_ublk_serve(request, buffer, false);
    if (here)
        sb_ublk_request_finish(request);
    return here;
}

static int32_t outcome_of(uint32_t op_flags, uint64_t offset, uint32_t length)
{
    unsigned before = answers;
    issue(0, op_flags, offset, length);
    EVENTUALLY(answers > before);
    return sb_ublk_request_outcome(&requests[0]);
}

static void serve_until_it_is_done_here(void)
{
    bool here = false;
    for (unsigned fast = 0; fast < 100; fast = here ? fast + 1 : 0) {
        here = issue(0, UBLK_IO_OP_READ, 0, 4096);
        EVENTUALLY(answers == 1);
        answers = 0;
        assert_true(ram_count(&ram, &ram.reads) < 100000);
    }
}

static void a_large_request_is_cut_at_blocks(void **state)
{
    (void)state;
    static uint8_t written[SB_UBLK_MAX_REQUEST];
    static uint8_t back[SB_UBLK_MAX_REQUEST];
    for (size_t i = 0; i < sizeof(written); i++)
        written[i] = (uint8_t)(i % 251);
    assert_int_equal(pwrite(data_fd, written, sizeof(written), 0), sizeof(written));
    assert_int_equal(outcome_of(UBLK_IO_OP_WRITE, 512, sizeof(written)), sizeof(written));
    assert_memory_equal(ram.bytes + 512, written, sizeof(written));
    assert_int_equal(ram.unaligned_writes, 1);

    assert_int_equal(outcome_of(UBLK_IO_OP_WRITE_ZEROES, 1024, 8192), 0);
    memset(written + 512, 0, 8192);
    assert_int_equal(outcome_of(UBLK_IO_OP_READ, 512, sizeof(back)), sizeof(back));
    assert_int_equal(pread(data_fd, back, sizeof(back), 0), sizeof(back));
    assert_memory_equal(back, written, sizeof(back));
}

static void a_failure_hands_over_nothing_and_is_an_error_of_the_disk(void **state)
{
    (void)state;
    uint8_t seen[4096];
    memset(ram.bytes, 1, sizeof(seen));
    RAM_SET(&ram, failure, -EBADMSG);
    assert_int_equal(outcome_of(UBLK_IO_OP_READ, 0, sizeof(seen)), -EIO);
    assert_int_equal(pread(data_fd, seen, sizeof(seen), 0), sizeof(seen));
    assert_true(sb_is_zero(seen, sizeof(seen)));

    RAM_SET(&ram, failure, -EAGAIN);
    assert_int_equal(outcome_of(UBLK_IO_OP_WRITE, 0, 4096), -EIO);
    RAM_SET(&ram, failure, -ENOSPC);
    assert_int_equal(outcome_of(UBLK_IO_OP_WRITE | UBLK_IO_F_FUA, 0, 4096), -ENOSPC);
    assert_int_equal(outcome_of(UBLK_IO_OP_WRITE_SAME, 0, 4096), -EIO);
}

static void what_must_be_durable_is_answered_by_its_flush(void **state)
{
    (void)state;
    RAM_SET(&ram, holds_flushes, true);
    RAM_SET(&ram, flush_result, -EROFS);
    assert_int_equal(outcome_of(UBLK_IO_OP_WRITE, 0, 4096), 4096);
    issue(1, UBLK_IO_OP_FLUSH, UINT64_MAX, 0);
    issue(2, UBLK_IO_OP_WRITE | UBLK_IO_F_FUA, 0, 4096);
    export.flush_every_write = true;
    issue(3, UBLK_IO_OP_WRITE, 0, 4096);
    issue(4, UBLK_IO_OP_DISCARD, 0, 4096);
    assert_int_equal(outcome_of(UBLK_IO_OP_READ, 0, 4096), 4096);

    EVENTUALLY(ram_count(&ram, &ram.flushes) == 4);
    assert_int_equal(answers, 2);
    ram_commit(&ram);
    EVENTUALLY(answers == 6);
    for (unsigned tag = 1; tag <= 4; tag++)
        assert_int_equal(sb_ublk_request_outcome(&requests[tag]), -EIO);
}

static void reads_pass_writes_that_are_held_back(void **state)
{
    (void)state;
    serve_until_it_is_done_here();
    RAM_SET(&ram, holds_writes, true);
    for (unsigned tag = 1; tag < TAGS; tag++)
        assert_false(issue(tag, UBLK_IO_OP_WRITE, 0, 4096));
    EVENTUALLY(ram_count(&ram, &ram.inside) >= 32);

    RAM_SET(&ram, delay_ms, 1); /* so that the later ones need a worker */
    for (unsigned i = 0; i < 3; i++)
        assert_int_equal(outcome_of(UBLK_IO_OP_READ, 0, 4096), 4096);
    RAM_SET(&ram, holds_writes, false);
    EVENTUALLY(answers == 3 + TAGS - 1);
}

static void one_slow_request_makes_the_next_overlap(void **state)
{
    (void)state;
    serve_until_it_is_done_here();
    RAM_SET(&ram, delay_ms, 5);
    assert_int_equal(outcome_of(UBLK_IO_OP_READ, 0, 4096), 4096);

    RAM_SET(&ram, stalled, true);
    for (unsigned tag = 1; tag <= 32; tag++)
        assert_false(issue(tag, UBLK_IO_OP_READ, 0, 4096));
    EVENTUALLY(ram_count(&ram, &ram.inside) == 32);
    RAM_SET(&ram, stalled, false);
    EVENTUALLY(answers == 33);
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        TEST(a_large_request_is_cut_at_blocks),
        TEST(a_failure_hands_over_nothing_and_is_an_error_of_the_disk),
        TEST(what_must_be_durable_is_answered_by_its_flush),
        TEST(reads_pass_writes_that_are_held_back),
        TEST(one_slow_request_makes_the_next_overlap),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
