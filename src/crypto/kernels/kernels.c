/* The one place that picks. */
#include "crypto/kernels/kernels.h"

#include <stdatomic.h>
#include <sys/auxv.h>

#include "base/util.h"

#if defined(__x86_64__)
#include <cpuid.h>

/* These also check that the operating system saves the registers. */
static bool has_avx2(void)
{
    return __builtin_cpu_supports("avx2");
}

static bool has_aesni(void)
{
    return has_avx2() && __builtin_cpu_supports("aes") && __builtin_cpu_supports("pclmul");
}

/* Clang 14's built-in does not know VAES. */
static bool has_vaes(void)
{
    unsigned eax, ebx, ecx, edx;
    return has_aesni() && __builtin_cpu_supports("vpclmulqdq") &&
           __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && ecx & bit_VAES;
}

static bool has_avx512(void)
{
    return has_aesni() && __builtin_cpu_supports("avx512f");
}

static bool has_ifma(void)
{
    return has_avx512() && has_vaes() && __builtin_cpu_supports("avx512ifma");
}
#elif defined(SB_OPTIONAL_NEON)
static bool has_neon(void)
{
    return getauxval(AT_HWCAP) & HWCAP_ARM_NEON;
}
#endif

/* The best first. The last runs anywhere. */
static const struct sb_kernels sets[] = {
#if defined(__x86_64__)
#define WITH_AVX2 .beats_openssl = true, .block = sb_block_avx2, .blake2b = &sb_blake2b_avx2
    {"avx512-ifma", has_ifma, &sb_chacha_avx512, sb_poly1305_ifma, .gcm = &sb_gcm_vaes, WITH_AVX2},
    {"avx512", has_avx512, &sb_chacha_avx512, sb_poly1305_avx2, .gcm = &sb_gcm_aesni, WITH_AVX2},
    {"avx2-vaes", has_vaes, &sb_chacha_avx2, sb_poly1305_avx2, .gcm = &sb_gcm_vaes, WITH_AVX2},
    {"avx2-aesni", has_aesni, &sb_chacha_avx2, sb_poly1305_avx2, .gcm = &sb_gcm_aesni, WITH_AVX2},
    {"avx2", has_avx2, &sb_chacha_avx2, sb_poly1305_avx2, WITH_AVX2},
#elif defined(SB_OPTIONAL_NEON)
    {"neon", has_neon, &sb_chacha_neon, .beats_openssl = true},
#endif
    {"portable", .chacha = &sb_chacha_portable},
};

static const struct sb_kernels *_Atomic chosen;

static const struct sb_kernels *nth_usable(unsigned n)
{
    for (size_t i = 0; i < SB_COUNT_OF(sets); i++) {
        if ((!sets[i].usable || sets[i].usable()) && n-- == 0)
            return &sets[i];
    }
    return NULL;
}

bool sb_kernels_choose(unsigned n)
{
    const struct sb_kernels *set = nth_usable(n);
    chosen = set ? set : nth_usable(0);
    return set != NULL;
}

const struct sb_kernels *sb_kernels(void)
{
    if (!chosen)
        (void)sb_kernels_choose(0);
    return chosen;
}
