#include "cmd/ctl/verbs.h"

enum sb_status run_close(struct target *target, struct sb_error *error)
{
    SB_TRY(target_need_daemon(target, error));
    return link_ask(&target->daemon, &(struct link_request){.kind = CONTROL_CLOSE}, NULL, error);
}
