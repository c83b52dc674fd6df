/* The kinds of store. Private to this module. */
#pragma once

#include "store/store.h"

enum {
    BLOCK_BYTES = 4096, /* the most that a torn write may harm */
};

typedef enum sb_status sb_store_opener(struct sb_store **store, const char *backing,
                                       enum sb_store_mode mode, struct sb_error *error);

sb_store_opener sb_file_store_open;
sb_store_opener sb_nbd_store_open;
