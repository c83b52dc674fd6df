/* Finding the second copies with no key: in a tail, or else where format 1 has them. */
#pragma once

#include "store/store.h"

/* The layout's `end`. It only says where to look: nothing vouches for it. */
uint64_t sb_find_end(struct sb_store *store);
