/* Argon2id, and the choice of its costs. */
#include "crypto/keys.h"

#include <inttypes.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "base/clock.h"
#include "base/util.h"
#include "crypto/keys/argon2_run.h"
#include "crypto/keys/memory.h"

enum {
    DEFAULT_MILLISECONDS = 2000,
    DEFAULT_MEMORY_KIB = 1 << 20,
    /* Tuning starts here, and a short time takes memory no lower. */
    FIRST_PROBE_KIB = 8 << 10,
    /* A measurement this long is steady enough to scale from. */
    STEADY_MILLISECONDS = 250,
};

bool sb_cost_valid(const struct sb_cost *cost)
{
    return cost->memory_kib >= SB_COST_MIN_MEMORY_KIB &&
           cost->memory_kib <= SB_COST_MAX_MEMORY_KIB && cost->iterations >= 1 &&
           cost->lanes >= 1 && cost->lanes <= SB_COST_MAX_LANES &&
           (uint64_t)cost->memory_kib * cost->iterations <= SB_COST_MAX_WORK_KIB;
}

/* Locking is a wish: the usual limit is far below what Argon2 uses, and it may need to swap. */
static int map_blocks(uint8_t **memory, size_t size)
{
    void *mapped = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) {
        *memory = NULL;
        return ARGON2_MEMORY_ALLOCATION_ERROR;
    }
    (void)madvise(mapped, size, MADV_DONTDUMP);
    (void)madvise(mapped, size, MADV_HUGEPAGE);
    if (size <= sb_memory_left("").available / 2)
        (void)mlock2(mapped, size, MLOCK_ONFAULT);
    *memory = mapped;
    return ARGON2_OK;
}

/* Argon2 has wiped them by now. */
static void unmap_blocks(uint8_t *memory, size_t size)
{
    munmap(memory, size);
}

static enum sb_status fail_for_memory(const struct sb_cost *cost, struct sb_error *error)
{
    return sb_fail(error, SB_NO_MEMORY,
                   "Argon2 needs %" PRIu64 " MiB of memory for this key slot, and less is "
                   "available; free some, or use a slot with a smaller %s",
                   sb_div_up(cost->memory_kib, SB_KIB), sb_term(PBKDF_MEMORY));
}

enum sb_status sb_stretch(uint8_t key[static SB_KEY_BYTES], const void *passphrase, size_t length,
                          const uint8_t salt[static SB_SALT_BYTES], const struct sb_cost *cost,
                          struct sb_error *error)
{
    if (!sb_cost_valid(cost) || length > INT32_MAX)
        return sb_fail(error, SB_USAGE, "Argon2's costs or passphrase are out of range");
    /* With overcommit the mapping would succeed, and the kernel would kill us for using it. */
    struct sb_memory left = sb_memory_left("");
    uint64_t needed = cost->memory_kib * SB_KIB;
    if (needed > left.available && needed - left.available > left.swap)
        return fail_for_memory(cost, error);

    unsigned processors = sb_processors();
    argon2_context context = {
        .outlen = SB_KEY_BYTES,
        .pwd = (uint8_t *)passphrase,
        .pwdlen = (uint32_t)length,
        .salt = (uint8_t *)salt,
        .saltlen = SB_SALT_BYTES,
        .t_cost = cost->iterations,
        .m_cost = cost->memory_kib,
        .lanes = cost->lanes,
        /* Argon2 starts its threads anew for every quarter of a pass, which small passes feel. */
        .threads = cost->memory_kib < FIRST_PROBE_KIB ? 1 : SB_MIN(cost->lanes, processors),
        .version = ARGON2_VERSION_13,
        .allocate_cbk = map_blocks,
        .free_cbk = unmap_blocks,
    };
    context.out = key;
    int result = sb_argon2_run(&context);
    if (result == ARGON2_MEMORY_ALLOCATION_ERROR || result == ARGON2_MEMORY_TOO_MUCH)
        return fail_for_memory(cost, error);
    if (result != ARGON2_OK)
        return sb_fail(error, SB_IO, "Argon2 failed: %s", argon2_error_message(result));
    return SB_OK;
}

static uint32_t default_memory_kib(void)
{
    uint64_t bytes = sb_memory_left("").available;
    struct rlimit limit;
    if (getrlimit(RLIMIT_AS, &limit) == 0)
        bytes = SB_MIN(bytes, limit.rlim_cur);
    uint64_t kib = SB_MIN(bytes / 2 / SB_KIB, DEFAULT_MEMORY_KIB);
    return (uint32_t)SB_MAX(kib, SB_COST_MIN_MEMORY_KIB);
}

/* Spends `work`, in KiB times passes, on memory first: that is what costs an attacker most. */
static void spend(struct sb_cost *cost, uint64_t work, uint32_t most_kib)
{
    work = SB_MIN(SB_MAX(work, FIRST_PROBE_KIB), SB_COST_MAX_WORK_KIB) / SB_KIB * SB_KIB;
    cost->memory_kib = (uint32_t)SB_MIN(work, most_kib);
    uint64_t nearest = (work + cost->memory_kib / 2) / cost->memory_kib;
    cost->iterations = (uint32_t)SB_MIN(nearest, SB_COST_MAX_WORK_KIB / cost->memory_kib);
}

/* Tries growing costs, until one takes long enough to predict the one that takes `milliseconds`. */
static enum sb_status fit_time(struct sb_cost *cost, uint32_t milliseconds, struct sb_error *error)
{
    const uint32_t most_kib = cost->memory_kib;
    const double steady = SB_MIN(milliseconds / 2.0, (double)STEADY_MILLISECONDS);
    const uint8_t salt[SB_SALT_BYTES] = {0};
    uint8_t key[SB_KEY_BYTES];

    for (uint64_t work = FIRST_PROBE_KIB;; work *= 3) {
        spend(cost, work, most_kib);
        uint64_t start = sb_now_ns();
        SB_TRY(sb_stretch(key, salt, sizeof(salt), salt, cost, error));
        double taken = (double)(sb_now_ns() - start + 1) / 1e6;
        if (taken >= steady || work >= SB_COST_MAX_WORK_KIB) {
            double fits = (double)cost->memory_kib * cost->iterations * milliseconds / taken;
            spend(cost, (uint64_t)SB_MIN(fits, (double)SB_COST_MAX_WORK_KIB), most_kib);
            return SB_OK;
        }
    }
}

enum sb_status sb_cost_tune(struct sb_cost *cost, const struct sb_cost_request *request,
                            struct sb_error *error)
{
    unsigned processors = sb_processors();
    *cost = (struct sb_cost){
        .memory_kib = request->memory_kib ? request->memory_kib : default_memory_kib(),
        .iterations = request->iterations ? request->iterations : 1,
        .lanes = SB_MIN(processors, SB_COST_MAX_LANES),
    };
    if (cost->memory_kib < SB_COST_MIN_MEMORY_KIB || cost->memory_kib > SB_COST_MAX_MEMORY_KIB)
        return sb_fail(error, SB_USAGE, "%s must be from %d to %d KiB", sb_term(PBKDF_MEMORY),
                       SB_COST_MIN_MEMORY_KIB, SB_COST_MAX_MEMORY_KIB);
    if (!sb_cost_valid(cost))
        return sb_fail(
            error, SB_USAGE, "%s must be at most %" PRIu64 " with %" PRIu32 " KiB of memory",
            sb_term(PBKDF_ITERATIONS), SB_COST_MAX_WORK_KIB / cost->memory_kib, cost->memory_kib);
    if (request->iterations)
        return SB_OK;
    return fit_time(cost, request->milliseconds ? request->milliseconds : DEFAULT_MILLISECONDS,
                    error);
}
