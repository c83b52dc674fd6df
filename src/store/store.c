#include "store/store.h"

#include <string.h>

#include "store/kinds.h"

bool sb_store_is_uri(const char *backing)
{
    size_t scheme = strspn(backing, "abcdefghijklmnopqrstuvwxyz+");
    return strncmp(backing, "nbd", 3) == 0 && strncmp(backing + scheme, "://", 3) == 0;
}

void sb_store_drop_password(char *backing)
{
    if (!sb_store_is_uri(backing))
        return;
    char *authority = strstr(backing, "://") + 3;
    char *at = memrchr(authority, '@', strcspn(authority, "/?#"));
    char *colon = at ? memchr(authority, ':', (size_t)(at - authority)) : NULL;
    if (colon)
        memmove(colon, at, strlen(at) + 1);
}

enum sb_status sb_store_open(struct sb_store **store, const char *backing, enum sb_store_mode mode,
                             struct sb_error *error)
{
    *store = NULL;
    sb_store_opener *opener = sb_store_is_uri(backing) ? sb_nbd_store_open : sb_file_store_open;
    return opener(store, backing, mode, error);
}
