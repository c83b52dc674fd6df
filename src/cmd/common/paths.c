#include "cmd/common/paths.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>

#include "base/util.h"

bool same_file(const struct stat *a, const struct stat *b)
{
    if (S_ISBLK(a->st_mode) && S_ISBLK(b->st_mode))
        return a->st_rdev == b->st_rdev;
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

bool same_path(const char *a, const char *b)
{
    struct stat first;
    struct stat second;
    return a && b && stat(a, &first) == 0 && stat(b, &second) == 0 && same_file(&first, &second);
}

int check_directory_of(const char *path)
{
    SB_AUTO_FREE char *copy = strdup(path);
    return copy && faccessat(AT_FDCWD, dirname(copy), W_OK | X_OK, AT_EACCESS) == 0 ? 0 : -errno;
}

char *absolute_path(const char *path)
{
    if (path[0] == '/')
        return strdup(path);
    SB_AUTO_FREE char *here = getcwd(NULL, 0);
    char *joined = NULL;
    if (!here || asprintf(&joined, "%s/%s", strcmp(here, "/") ? here : "", path) < 0)
        return NULL;
    return joined;
}
