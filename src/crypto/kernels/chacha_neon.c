/* On 32-bit ARM, NEON is optional: this is the portable kernel again, compiled with it. */
#include "crypto/kernels/kernels.h"

sb_flake_kernel sb_chacha_flake_neon;

#define KERNEL sb_chacha_neon
#define XOR_FLAKE sb_chacha_flake_neon
#include "crypto/kernels/chacha_portable.c" /* NOLINT(bugprone-suspicious-include) */
