#include "counter/rpmb_sim.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <openssl/hmac.h>

#include "base/bytes.h"
#include "base/clock.h"
#include "base/util.h"
#include "counter/mmc.h"

struct frame {
    uint8_t stuffing[196];
    uint8_t mac[32];
    uint8_t data[RPMB_SIM_BLOCK_BYTES];
    uint8_t nonce[16];
    uint8_t write_counter[4];
    uint8_t address[2];
    uint8_t block_count[2];
    uint8_t result[2];
    uint8_t type[2];
};
static_assert(sizeof(struct frame) == RPMB_SIM_FRAME_BYTES, "a frame has no padding");

enum {
    READ_COUNTER = 2,
    WRITE = 3,
    READ = 4,
    READ_RESULT = 5
};
enum {
    OK,
    GENERAL,
    AUTHENTICATION,
    COUNTER,
    ADDRESS,
    WRITE_FAILED,
    NO_KEY = 7,
    EXPIRED = 0x80
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static struct device {
    bool has_key;
    uint8_t key[32];
    uint32_t write_counter;
    unsigned write_ms;
    uint8_t blocks[RPMB_SIM_BLOCKS][RPMB_SIM_BLOCK_BYTES];
} device;

static struct bus {
    enum rpmb_fault fault;
    unsigned after, times, struck;
    struct rpmb_meddler meddler;
    enum rpmb_fault held_by;
    struct frame held;
    struct frame last_good[READ + 1];
} bus;

static void compute_mac(uint8_t mac[static 32], const struct frame *frame)
{
    HMAC(EVP_sha256(), device.key, sizeof(device.key),
         (const uint8_t *)frame + offsetof(struct frame, data),
         sizeof(*frame) - offsetof(struct frame, data), mac, NULL);
}

/* The checks come in the standard's order. */
static int check_write(const struct frame *request)
{
    uint8_t mac[32];
    compute_mac(mac, request);
    if (device.write_counter == UINT32_MAX)
        return WRITE_FAILED;
    if (sb_get_be16(request->address) >= RPMB_SIM_BLOCKS)
        return ADDRESS;
    if (memcmp(mac, request->mac, sizeof(mac)) != 0)
        return AUTHENTICATION;
    if (sb_get_be32(request->write_counter) != device.write_counter)
        return COUNTER;
    return sb_get_be16(request->block_count) == 1 ? OK : GENERAL;
}

static struct frame answer(const struct frame *request, int result)
{
    unsigned type = sb_get_be16(request->type);
    struct frame response = {0};
    sb_put_be16(response.type, (uint16_t)(type << 8));
    sb_put_be16(response.result, result | (device.write_counter == UINT32_MAX ? EXPIRED : 0));
    if (type != WRITE)
        memcpy(response.nonce, request->nonce, sizeof(response.nonce));
    if (type != READ_COUNTER)
        memcpy(response.address, request->address, sizeof(response.address));
    if (result == OK && type == READ)
        memcpy(response.data, device.blocks[sb_get_be16(request->address)], sizeof(response.data));
    else if (result == OK)
        sb_put_be32(response.write_counter, device.write_counter);
    if (device.has_key)
        compute_mac(response.mac, &response);
    return response;
}

static struct frame serve(const struct frame *request)
{
    unsigned type = sb_get_be16(request->type);
    unsigned address = sb_get_be16(request->address);
    int result = !device.has_key              ? NO_KEY
                 : type == WRITE              ? check_write(request)
                 : address >= RPMB_SIM_BLOCKS ? ADDRESS
                                              : OK;
    if (result == OK && type == WRITE) {
        if (device.write_ms)
            sb_sleep_ms(device.write_ms);
        memcpy(device.blocks[address], request->data, sizeof(request->data));
        device.write_counter++;
    }
    struct frame response = answer(request, result);
    if (result == OK)
        bus.last_good[type] = response;
    return response;
}

static struct frame forge(const struct frame *request)
{
    struct frame response = answer(request, OK);
    memset(response.data, 0, sizeof(response.data));
    sb_put_be32(response.write_counter, sb_get_be32(request->write_counter) + 1);
    memset(response.mac, 0x5a, sizeof(response.mac));
    return response;
}

static int suffer(enum rpmb_fault fault, struct frame request, struct frame *response)
{
    unsigned type = sb_get_be16(request.type);
    switch (fault) {
    case RPMB_WRITE_LATE:
    case RPMB_WRITE_LATER:
    case RPMB_WRITE_INSTEAD:
        if (type == WRITE) {
            bus.held = request;
            bus.held_by = fault;
        }
        return -ETIMEDOUT;
    case RPMB_DROP_REQUEST:
        return -ETIMEDOUT;
    case RPMB_LOSE_REPLY:
        serve(&request);
        return -EILSEQ;
    case RPMB_REPLAY:
        *response = bus.last_good[type];
        return 0;
    case RPMB_ALL_ZEROS:
        return 0;
    case RPMB_FORGE:
        *response = forge(&request);
        return 0;
    case RPMB_REJECT_ADDRESS:
        *response = answer(&request, ADDRESS);
        return 0;
    case RPMB_WRONG_BLOCK:
        request.address[1] += type == READ;
        break;
    case RPMB_WRONG_TYPE:
        sb_put_be16(request.type, type == READ ? READ_COUNTER : type);
        break;
    case RPMB_SECOND_WRITER:
        device.blocks[RPMB_SIM_BLOCKS - 1][0]++;
        device.write_counter += device.write_counter < UINT32_MAX;
        break;
    default:
        break;
    }
    *response = serve(&request);
    return 0;
}

static enum rpmb_fault next_fault(void)
{
    if (bus.meddler.pick)
        return bus.meddler.pick();
    if (bus.after > 0) {
        bus.after--;
        return RPMB_NO_FAULT;
    }
    if (bus.struck == bus.times)
        return RPMB_NO_FAULT;
    bus.struck++;
    return bus.fault;
}

static struct frame deliver_held(void)
{
    bus.held_by = RPMB_NO_FAULT;
    return serve(&bus.held);
}

static int exchange(const struct frame *request, struct frame *response)
{
    bool is_write = sb_get_be16(request->type) == WRITE;
    enum rpmb_fault held_by = bus.held_by;
    enum rpmb_fault fault = next_fault();
    if (is_write && held_by == RPMB_WRITE_INSTEAD && fault == RPMB_NO_FAULT) {
        *response = deliver_held();
        return 0;
    }
    if (is_write && held_by == RPMB_WRITE_LATER)
        deliver_held();
    int rc = suffer(fault, *request, response);
    if (held_by == RPMB_WRITE_LATE)
        deliver_held();
    return rc;
}

int __wrap_sb_mmc_exchange(int fd, const struct sb_mmc_frame *request,
                           const struct sb_mmc_frame *result_request, struct sb_mmc_frame *response)
{
    struct frame in;
    struct frame out = {0};
    memcpy(&in, request, sizeof(in));

    /* Above all, never type 1: that would program the key. */
    unsigned type = sb_get_be16(in.type);
    assert(fd >= 0 && (type == READ_COUNTER || type == WRITE || type == READ));
    assert((type == WRITE) == (result_request && result_request->bytes[511] == READ_RESULT));
    assert(sb_is_zero(in.stuffing, sizeof(in.stuffing)));

    SB_LOCKED(&lock);
    int rc = exchange(&in, &out);
    memcpy(response, &out, sizeof(out));
    if (bus.meddler.change)
        bus.meddler.change(response->bytes);
    return rc;
}

/* Any file will do as the node: it only carries the locks. */
int __wrap_sb_mmc_open(const char *path)
{
    int fd = open(path, O_RDWR | O_CLOEXEC);
    return fd < 0 ? -errno : fd;
}

void rpmb_sim_reset(const uint8_t *key, uint8_t erased)
{
    SB_LOCKED(&lock);
    bus = (struct bus){0};
    device = (struct device){.has_key = key != NULL};
    if (key)
        memcpy(device.key, key, sizeof(device.key));
    memset(device.blocks, erased, sizeof(device.blocks));
}

void rpmb_sim_peek(unsigned address, uint8_t block[static RPMB_SIM_BLOCK_BYTES])
{
    SB_LOCKED(&lock);
    memcpy(block, device.blocks[address], RPMB_SIM_BLOCK_BYTES);
}

void rpmb_sim_poke(unsigned address, const uint8_t block[static RPMB_SIM_BLOCK_BYTES])
{
    SB_LOCKED(&lock);
    memcpy(device.blocks[address], block, RPMB_SIM_BLOCK_BYTES);
    device.write_counter++;
}

uint32_t rpmb_sim_write_counter(void)
{
    SB_LOCKED(&lock);
    return device.write_counter;
}

void rpmb_sim_set_write_counter(uint32_t count)
{
    SB_LOCKED(&lock);
    device.write_counter = count;
}

void rpmb_sim_set_write_ms(unsigned milliseconds)
{
    SB_LOCKED(&lock);
    device.write_ms = milliseconds;
}

void rpmb_sim_fail(enum rpmb_fault fault, unsigned after, unsigned times)
{
    SB_LOCKED(&lock);
    bus.fault = fault;
    bus.after = after;
    bus.times = times;
    bus.struck = 0;
}

unsigned rpmb_sim_faults_struck(void)
{
    SB_LOCKED(&lock);
    return bus.struck;
}

void rpmb_sim_meddle(struct rpmb_meddler meddler)
{
    SB_LOCKED(&lock);
    bus.meddler = meddler;
}
