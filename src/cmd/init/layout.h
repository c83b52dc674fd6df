/* The strategy, ciphers and sizes that the command line asks for. */
#pragma once

#include "cmd/common/options.h"
#include "volume/volume.h"

/* `source_size` is 0 without --from. */
enum sb_status layout_parse(struct sb_format_options *format, const struct arguments *arguments,
                            uint64_t source_size, struct sb_error *error);
