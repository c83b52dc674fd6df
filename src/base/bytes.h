/* Fixed-width integers at any alignment: little-endian on disk, big-endian on the wire. */
#pragma once

#include <endian.h>
#include <stdint.h>
#include <string.h>

#define SB_DEFINE_ACCESSORS(order, bits)                                                           \
    static inline uint##bits##_t sb_get_##order##bits(const void *bytes)                           \
    {                                                                                              \
        uint##bits##_t value;                                                                      \
        memcpy(&value, bytes, sizeof(value));                                                      \
        return order##bits##toh(value);                                                            \
    }                                                                                              \
    static inline void sb_put_##order##bits(void *bytes, uint##bits##_t value)                     \
    {                                                                                              \
        value = hto##order##bits(value);                                                           \
        memcpy(bytes, &value, sizeof(value));                                                      \
    }

/* sb_get_le16(bytes), sb_put_le16(bytes, value), and so on. */
SB_DEFINE_ACCESSORS(le, 16)
SB_DEFINE_ACCESSORS(le, 32)
SB_DEFINE_ACCESSORS(le, 64)
SB_DEFINE_ACCESSORS(be, 16)
SB_DEFINE_ACCESSORS(be, 32)
SB_DEFINE_ACCESSORS(be, 64)
