#include "store/store.h"

#include <string.h>

#include "store/kinds.h"

bool sb_store_is_uri(const char *backing)
{
    size_t scheme = strspn(backing, "abcdefghijklmnopqrstuvwxyz+");
    return strncmp(backing, "nbd", 3) == 0 && strncmp(backing + scheme, "://", 3) == 0;
}

enum sb_status sb_store_open(struct sb_store **store, const char *backing, enum sb_store_mode mode,
                             struct sb_error *error)
{
    *store = NULL;
    sb_store_opener *opener = sb_store_is_uri(backing) ? sb_nbd_store_open : sb_file_store_open;
    return opener(store, backing, mode, error);
}
