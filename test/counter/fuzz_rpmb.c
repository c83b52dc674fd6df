/*
 * The input plays an attacker on the bus, who picks a fault for each exchange and rewrites its
 * response. Whatever it does, what the counter reports as known must be what the device holds.
 */
#include <assert.h>
#include <stdio.h>
#include <sys/mman.h>

#include "counter/kinds.h"
#include "counter/rpmb_sim.h"

enum {
    BUMPS = 4,
};

static const uint8_t *input, *input_end;

static uint8_t next_byte(void)
{
    return input < input_end ? *input++ : 0;
}

static enum rpmb_fault pick(void)
{
    uint8_t byte = next_byte() % (2 * RPMB_FAULTS);
    return byte < RPMB_FAULTS ? byte : RPMB_NO_FAULT;
}

/* Positions count from the end, where the fields are. */
static void change(uint8_t response[static RPMB_SIM_FRAME_BYTES])
{
    for (uint8_t edit; (edit = next_byte()) >= 0xc0;) {
        size_t position = RPMB_SIM_FRAME_BYTES - 1 - (next_byte() | (edit & 1U) << 8);
        response[position] ^= next_byte();
    }
}

static bool device_holds(const struct sb_counter_value *value)
{
    uint8_t block[RPMB_SIM_BLOCK_BYTES];
    rpmb_sim_peek(1, block);
    return memcmp(block, value->bytes, sizeof(value->bytes)) == 0;
}

/* A write that was held back may land right after the read that missed it. */
static bool read_truly(struct sb_counter *counter, struct sb_counter_value *value)
{
    uint8_t before[RPMB_SIM_BLOCK_BYTES];
    rpmb_sim_peek(1, before);
    struct sb_error error;
    if (counter->ops->read(counter, value, &error) != SB_OK)
        return false;
    assert(device_holds(value) || memcmp(before, value->bytes, sizeof(value->bytes)) == 0);
    return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const uint8_t key[SB_COUNTER_KEY_BYTES] = {1};
    static const uint8_t uuid[SB_UUID_BYTES] = {0};
    static const uint8_t foreign[RPMB_SIM_BLOCK_BYTES] = "another program's";
    static char spec[64];
    if (!*spec)
        snprintf(spec, sizeof(spec), "rpmb:/proc/self/fd/%d,slot=1", memfd_create("node", 0));

    input = data;
    input_end = data + size;
    rpmb_sim_reset(key, 0);
    rpmb_sim_poke(2, foreign);
    rpmb_sim_set_write_counter(UINT32_MAX - next_byte());
    rpmb_sim_meddle((struct rpmb_meddler){pick, change});

    struct sb_counter *counter;
    struct sb_error error;
    struct sb_counter_request request = {spec, SB_COUNTER_CREATE, uuid, .device_key = key};
    if (sb_counter_open(&counter, &request, &error) != SB_OK)
        return 0;

    struct sb_counter_value from;
    struct sb_counter_value to = {SB_COUNTER_MAGIC};
    for (uint8_t i = 1; i <= BUMPS && read_truly(counter, &from); i++) {
        to.bytes[SB_COUNTER_VALUE_BYTES - 1] = i;
        enum sb_status status = sb_counter_bump(counter, &from, &to, &error);
        assert(status == SB_OK ? device_holds(&to) : status == SB_UNREACHABLE);
    }
    sb_counter_close(counter);
    return 0;
}
