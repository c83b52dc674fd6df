#include "admin/admin.h"
#include "cmd/common/program.h"
#include "cmd/ctl/verbs.h"

enum sb_status run_upgrade(struct target *target, struct sb_error *error)
{
    const struct sb_upgrade upgrade = {
        .label = target->arguments->text[OPT_LABEL],
        .sector_size = (unsigned)target->arguments->number[OPT_SECTOR_SIZE],
    };
    const struct sb_open_options options = target_open_options(target, false);
    /* What cannot work is refused before a key is asked for. */
    SB_TRY(sb_header_describe(&(struct sb_header){.format = 2}, upgrade.label, upgrade.sector_size,
                              error));
    SB_TRY(target_need_closed(target, SB_STORE_WRITE, error));
    SB_TRY(target_unlock(target, key_slot_option(target->arguments), error));
    SB_TRY(sb_volume_upgrade(target->store, target->keyring, &options, &upgrade, error));

    if (target->keyring->header.format == 1)
        say("Upgraded %s to format 2.", target->backing);
    else if (upgrade.label || upgrade.sector_size)
        say("Changed the header of %s, which had format 2 already.", target->backing);
    else
        say("%s has format 2 already.", target->backing);
    return SB_OK;
}
