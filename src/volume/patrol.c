#include "volume/patrol.h"

#include <errno.h>

#include "base/log.h"
#include "volume/header_codec.h"
#include "volume/reread.h"
#include "volume/state.h"

static void inspect_headers(struct sb_volume *volume, struct sb_copies *copies)
{
    const struct sb_keyring *keyring = &volume->secrets->keyring;
    for (unsigned copy = 0; copy < SB_HEADER_COPIES; copy++) {
        struct sb_header_block block;
        unsigned readings = 0;
        int rc;
        do
            rc = sb_load(volume, &(struct sb_io){&block, sizeof(block), sb_header_offset(copy)}, 1);
        while (rc == 0 && memcmp(&block, &keyring->block, sizeof(block)) != 0 &&
               sb_read_again(volume->store, &readings));
        if (rc) {
            copies->unread |= 1U << copy;
        } else if (memcmp(&block, &keyring->block, sizeof(block)) != 0) {
            copies->foreign |= 1U << copy;
            copies->stale |= (unsigned)sb_keyring_owns(keyring, &block) << copy;
        }
    }
}

struct sb_copies sb_inspect_copies(struct sb_volume *volume)
{
    const struct sb_commit *commit = &volume->commit;
    struct sb_copies copies = {0};
    inspect_headers(volume, &copies);
    for (unsigned copy = 0; copy < SB_RECORD_COPIES; copy++) {
        SB_AUTO(sb_record_wipe) struct sb_record record;
        int rc = sb_record_read(&record, volume->store, commit->last_place, copy, NULL);
        if (rc == -EIO || rc == -ENOTCONN)
            copies.unread |= 1U << (SB_HEADER_COPIES + copy);
        else if (rc || memcmp(record.hash, commit->last.hash, SB_HASH_BYTES) != 0)
            copies.foreign |= 1U << (SB_HEADER_COPIES + copy);
    }
    copies.benign = copies.stale | (commit->last_confirmed ? 0 : SB_RECORD_COPY_BITS);
    return copies;
}

void sb_volume_patrol(struct sb_volume *volume)
{
    sb_lock(volume);
    sb_commit_take_token(volume);
    bool given_up = volume->failure.status != SB_OK && !volume->failure_may_pass;
    sb_unlock(volume);

    struct sb_copies copies = given_up ? (struct sb_copies){0} : sb_inspect_copies(volume);
    unsigned foreign = copies.foreign;
    /* Only a writable open tidies up after a cut that came between two copies. */
    unsigned news = foreign & ~volume->foreign_copies & ~(volume->read_only ? copies.benign : 0);
    for (unsigned bit = 0; bit < SB_HEADER_COPIES + SB_RECORD_COPIES; bit++)
        if (news >> bit & 1)
            sb_log(SB_LOG_WARNING, "%s: copy %u of the %s was changed on the store",
                   volume->store->name, bit % SB_HEADER_COPIES,
                   bit < SB_HEADER_COPIES ? "header" : "commit record");
    volume->foreign_copies = foreign;

    bool header_gone = (foreign & SB_HEADER_COPY_BITS) == SB_HEADER_COPY_BITS;
    if (header_gone || (foreign & SB_RECORD_COPY_BITS) == SB_RECORD_COPY_BITS) {
        struct sb_error why;
        sb_fail(&why, SB_INTEGRITY,
                "the store was changed or rolled back: its %s is not this "
                "volume's own",
                header_gone ? "header" : "commit record");
        sb_give_up(volume, &why);
    }

    /* The counter may die with the machine. Damage must not then look like an unfinished commit. */
    SB_LOCKED(&volume->lock);
    if (volume->commit.last_wants_mark && sb_is_writable(volume)) {
        volume->commit.last_wants_mark = false;
        sb_unlock(volume);
        sb_commit_mark(volume, &volume->commit.last);
        sb_lock(volume);
    }
    sb_commit_return_token(volume);
}

void sb_follow_headers(struct sb_volume *volume)
{
    for (unsigned copy = 0; copy < SB_HEADER_COPIES; copy++) {
        struct sb_header_block block;
        sb_header_fetch(&block, volume->store, copy);
        sb_keyring_follow(&volume->secrets->keyring, &block);
    }
}

/* With the token. The barriers are the volume's own, since a failed one may lose clients' data. */
static int write_header(struct sb_volume *volume, const struct sb_header_block *block,
                        unsigned copy)
{
    struct sb_io io = {(void *)block, sizeof(*block), sb_header_offset(copy)};
    int rc = sb_save(volume, &io, 1);
    return rc ? rc : sb_barrier(volume);
}

enum sb_status sb_heal_headers(struct sb_volume *volume, struct sb_error *error)
{
    sb_commit_take_token(volume);
    sb_unlock(volume);
    struct sb_copies copies = {0};
    inspect_headers(volume, &copies);
    unsigned bad = copies.foreign | copies.unread;
    /* If neither could be read, there is no telling which one is safe to overwrite. */
    bad = copies.unread == SB_HEADER_COPY_BITS ? 0 : bad;
    unsigned first =
        (copies.unread | copies.stale) & 1; /* The copy that may be of use goes last. */
    for (unsigned turn = 0; turn < SB_HEADER_COPIES; turn++) {
        unsigned copy = turn ^ first;
        if (!(bad >> copy & 1))
            continue;
        int rc = write_header(volume, &volume->secrets->keyring.block, copy);
        sb_log(SB_LOG_WARNING, "%s: copy %u of the header was %s, and %s restored",
               volume->store->name, copy, copies.stale >> copy & 1 ? "out of date" : "damaged",
               rc ? "could not be" : "has been");
        if (rc)
            break;
    }
    sb_lock(volume);
    sb_commit_return_token(volume);
    return sb_need_writable(volume, error);
}

void sb_volume_get_header(struct sb_volume *volume, struct sb_header_block *block)
{
    SB_LOCKED(&volume->lock);
    *block = volume->secrets->keyring.block;
}

static enum sb_status check_successor(const struct sb_volume *volume,
                                      const struct sb_header_block *block, struct sb_error *error)
{
    const struct sb_keyring *keyring = &volume->secrets->keyring;
    const char *name = volume->store->name;
    struct sb_header header;
    SB_TRY(sb_need_writable(volume, error));
    if (!sb_keyring_owns(keyring, block))
        return sb_fail(error, SB_USAGE, "that header belongs to another volume than %s", name);
    SB_TRY(sb_header_decode(&header, block, name, error));
    if (header.sequence != keyring->header.sequence + 1)
        return sb_fail(error, SB_BUSY, "the header of %s has changed meanwhile; try again", name);
    return SB_OK;
}

/* With the token and the lock. A copy that is already bad goes first. */
static enum sb_status replace_header(struct sb_volume *volume, const struct sb_header_block *block,
                                     struct sb_error *error)
{
    SB_TRY(check_successor(volume, block, error));
    sb_unlock(volume);
    struct sb_copies copies = {0};
    inspect_headers(volume, &copies);
    unsigned first = (copies.foreign | copies.unread) >> 1;
    int rc = write_header(volume, block, first);
    if (rc == 0 && !sb_header_reads_back(volume->store, block, first))
        rc = -EIO; /* The other copy, and with it the old key, stays. */
    bool taken = rc == 0;
    if (taken)
        rc = write_header(volume, block, !first);
    sb_lock(volume);

    if (taken)
        sb_keyring_follow(&volume->secrets->keyring, block);
    return rc ? sb_fail_errno(error, rc, "cannot write the header of %s", volume->store->name)
              : SB_OK;
}

enum sb_status sb_volume_set_header(struct sb_volume *volume, const struct sb_header_block *block,
                                    struct sb_error *error)
{
    SB_LOCKED(&volume->lock);
    sb_commit_take_token(volume);
    enum sb_status status = replace_header(volume, block, error);
    sb_commit_return_token(volume);
    return status;
}
