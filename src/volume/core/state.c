#include "volume/core/state.h"

#include "base/clock.h"

void sb_note_change(struct sb_volume *volume)
{
    volume->needs_checkpoint = true;
    sb_note_entry_change(volume);
}

void sb_note_entry_change(struct sb_volume *volume)
{
    if (volume->changed_at)
        return;
    volume->changed_at = sb_now_ms();
    if (volume->bump <= SB_BUMP_MAX_SECONDS)
        sb_wake(volume, SB_COMMITTER); /* Its next deadline may be after this bump's. */
}

enum sb_status sb_need_writable(const struct sb_volume *volume, struct sb_error *error)
{
    if (volume->read_only)
        return sb_fail(error, SB_DENIED, "%s is open read-only", volume->store->name);
    if (volume->failure.status != SB_OK)
        return sb_fail(error, volume->failure.status, "%s has turned read-only: %s",
                       volume->store->name, volume->failure.message);
    return SB_OK;
}

bool sb_is_news(struct sb_volume *volume, uint64_t offset)
{
    for (unsigned i = 0; i < SB_RECENT_REPORTS; i++)
        if (volume->reported[i] == offset)
            return false;
    volume->reported[volume->reports++ % SB_RECENT_REPORTS] = offset;
    return true;
}

void sb_give_up(struct sb_volume *volume, const struct sb_error *why)
{
    SB_LOCKED(&volume->lock);
    if (volume->failure.status != SB_OK && !volume->failure_may_pass)
        return;
    volume->failure = *why;
    volume->failure_may_pass = false;
    sb_wake(volume, SB_COMMITTER);
    SB_LOG_UNLOCKED(volume, SB_LOG_ERROR, "%s; %s is read-only until it is closed and opened again",
                    why->message, volume->store->name);
}

void sb_note_doubt(struct sb_volume *volume, const struct sb_error *why)
{
    SB_LOCKED(&volume->lock);
    if (why->status != SB_OK && volume->failure.status == SB_OK) {
        volume->failure = *why;
        volume->failure_may_pass = true;
        sb_wake(volume, SB_COMMITTER);
        SB_LOG_UNLOCKED(volume, SB_LOG_ERROR, "%s; %s is read-only until its counter answers",
                        why->message, volume->store->name);
    } else if (why->status == SB_OK && volume->failure_may_pass) {
        volume->failure = (struct sb_error){0};
        volume->failure_may_pass = false;
        SB_LOG_UNLOCKED(volume, SB_LOG_WARNING, "the counter has answered; %s takes writes again",
                        volume->store->name);
    }
}
