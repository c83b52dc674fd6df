#include "cmd/common/secret.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

/* Starts small, so that an ordinary key fits under any memory-lock limit. */
static int make_room(struct secret *secret, size_t limit)
{
    if (secret->length + 1 < secret->capacity)
        return 0;
    size_t capacity = SB_MIN(SB_MAX(secret->capacity * 4, (size_t)2048), limit + 1);
    uint8_t *bytes = sb_secret_new(capacity);
    if (!bytes)
        return -ENOMEM;
    if (secret->bytes)
        memcpy(bytes, secret->bytes, secret->length);
    sb_secret_free(secret->bytes);
    secret->bytes = bytes;
    secret->capacity = capacity;
    return 0;
}

int secret_read(struct secret *secret, int fd, size_t limit, enum secret_end end)
{
    while (secret->length < limit) {
        int rc = make_room(secret, limit);
        if (rc < 0)
            return rc;
        uint8_t *next = secret->bytes + secret->length;
        size_t wanted = end == SECRET_TO_NEWLINE ? 1 : secret->capacity - 1 - secret->length;
        ssize_t got = read(fd, next, wanted);
        if (got < 0 && errno == EINTR)
            continue;
        if (got < 0)
            return -errno;
        if (got == 0 || (end == SECRET_TO_NEWLINE && *next == '\n'))
            break;
        secret->length += (size_t)got;
    }
    return 0;
}

void secret_free(struct secret *secret)
{
    sb_secret_free(secret->bytes);
    *secret = (struct secret){0};
}
