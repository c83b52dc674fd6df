#include <inttypes.h>

#include "base/clock.h"
#include "cmd/ctl/report.h"
#include "cmd/ctl/verbs.h"

enum {
    LEAVING_MS = 500, /* for the daemon to notice a client that has just left */
    ASK_EVERY_MS = 20,
};

static enum sb_status count_clients(struct target *target, uint64_t *clients,
                                    struct sb_error *error)
{
    for (uint64_t deadline = sb_now_ms() + LEAVING_MS;; sb_sleep_ms(ASK_EVERY_MS)) {
        AUTO_JSON *status = NULL;
        SB_TRY(target_get_status(target, &status, error));
        *clients = flag_at(status, "closing") ? 0 : count_at(status, "clients");
        if (*clients == 0 || sb_now_ms() >= deadline)
            return SB_OK;
    }
}

enum sb_status run_close(struct target *target, struct sb_error *error)
{
    uint64_t clients = 0;
    SB_TRY(target_need_daemon(target, error));
    SB_TRY(count_clients(target, &clients, error));
    if (clients > 0 && given(target->arguments, OPT_IF_IDLE))
        return sb_fail(error, SB_BUSY, "%s stays open: it has %" PRIu64 " client%s connected",
                       target->backing, clients, clients == 1 ? "" : "s");

    SB_TRY(link_ask(&target->daemon, &(struct link_request){.kind = CONTROL_CLOSE}, NULL, error));
    if (clients > 0)
        sb_log(SB_LOG_WARNING,
               "%s was closed with %" PRIu64
               " client%s connected; what a client had yet to send is not on it",
               target->backing, clients, clients == 1 ? "" : "s");
    return SB_OK;
}
