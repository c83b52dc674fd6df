/* The disk that --from names: a raw image, a block device or an NBD URI. It is only ever read. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <time.h>

#include "base/error.h"
#include "crypto/keys.h"

struct nbd_handle;

/* One thread at a time may use a source. */
struct source {
    const char *name;
    uint64_t size;
    size_t max_read; /* of one NBD request */
    int fd;
    struct nbd_handle *nbd;
    bool regular;             /* a file */
    struct timespec modified; /* of a file, when it was opened */
    uint8_t ends[2][SB_HASH_BYTES];
    uint64_t data_end; /* all from the last place found up to here is known to be data */
};

/* The largest minimum block size that NBD allows. */
enum {
    SOURCE_ALIGNMENT = 64 << 10
};

/* Close the source even if this fails. */
enum sb_status source_open(struct source *source, const char *name, struct sb_error *error);
void source_close(struct source *source);

/* Refuses a `backing` that the source is, or may be read from. Call it before that is opened. */
enum sb_status source_check_apart(const struct source *source, const char *backing,
                                  struct sb_error *error);

/* Fails if the source is no longer what was opened, as far as that can be seen. */
enum sb_status source_check_unchanged(struct source *source, struct sb_error *error);

/* Moves an aligned `offset` past what is known to be zeros: to an aligned place, or the size. */
uint64_t source_skip_holes(struct source *source, uint64_t offset);

enum sb_status source_read(struct source *source, void *buffer, size_t length, uint64_t offset,
                           struct sb_error *error);
