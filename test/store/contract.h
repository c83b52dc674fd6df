/* What every kind of store must do. */
#pragma once

#include "store/store.h"
#include "support/host.h"

enum {
    BLOCK = 4096,
    CONTRACT_BYTES = 16 << 20,
};

struct sb_store *must_open(const char *backing, enum sb_store_mode mode);

/* `backing` has CONTRACT_BYTES. */
void check_store_contract(const char *backing);
