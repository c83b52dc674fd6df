/* The parts of header.c that only this module uses. */
#pragma once

#include "volume/header.h"

enum {
    SB_HEADER_MAGIC_BYTES = 8
};

/* With `master` NULL the MAC is zero: the header of an erased volume. */
void sb_header_encode(struct sb_header_block *block, const struct sb_header *header,
                      const uint8_t *master);

/* Reads one copy, again if it is not intact. It is zeros after an error, or past the store's end.
 */
int sb_header_fetch(struct sb_header_block *block, struct sb_store *store, unsigned copy);

/* Writes one copy, and a barrier. */
enum sb_status sb_header_put(struct sb_store *store, const struct sb_header_block *block,
                             unsigned copy, struct sb_error *error);

/* Whether that copy, read from the medium, is `block`. One bad read does not decide it. */
bool sb_header_reads_back(struct sb_store *store, const struct sb_header_block *block,
                          unsigned copy);

/* A random master key and UUID, and no key slots. */
enum sb_status sb_keyring_new(struct sb_keyring **keyring, unsigned record_bytes, unsigned spares,
                              struct sb_error *error);

/* Takes the block as the keyring's header if it is authentic and newer. */
void sb_keyring_follow(struct sb_keyring *keyring, const struct sb_header_block *block);
