/* Copying a source into a volume that is being formatted. */
#pragma once

#include "cmd/init/source.h"
#include "volume/volume.h"

struct fill {
    struct source *source;
    const char *destination;
    const _Atomic int *interrupted; /* copying fails once this is not 0 */
    bool write_zeros;               /* holes too; otherwise both are skipped */
    uint64_t copied;                /* bytes written */
};

/* For sb_format_options.fill, with a struct fill as its context. */
enum sb_status fill_volume(void *context, struct sb_volume *volume, struct sb_error *error);
