/* On 32-bit ARM, NEON is optional: this is the portable kernel again, compiled with it. */
#define KERNEL sb_chacha_neon
#include "crypto/kernels/chacha_portable.c" /* NOLINT(bugprone-suspicious-include) */
