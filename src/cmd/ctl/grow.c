#include "admin/admin.h"
#include "cmd/common/program.h"
#include "cmd/common/units.h"
#include "cmd/ctl/verbs.h"

enum sb_status run_grow(struct target *target, struct sb_error *error)
{
    const char *text = target->arguments->text[OPT_SIZE];
    uint64_t size;
    if (!text)
        return sb_fail(error, SB_USAGE, "give the new size with --size SIZE");
    if (!parse_size(text, &size) || size == 0)
        return sb_fail(error, SB_USAGE, "'%s' is not a size; write it like 64M, 1.5G or 2TiB",
                       text);

    SB_TRY(target_need_closed(target, SB_STORE_WRITE, error));
    SB_TRY(target_open_volume(target, false, error));
    SB_TRY(sb_volume_grow(target->volume, size, error));
    SB_TRY(target_close_volume(target, error));
    say("%s now holds %s. Open it, and enlarge the file system in it.", target->backing,
        SIZE_TEXT(size));
    return SB_OK;
}
