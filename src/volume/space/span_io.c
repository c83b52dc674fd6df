/* The steps of a span that run without the lock: cryptography and I/O. */
#include <errno.h>

#include "superblocks/medium.h"
#include "volume/core/keys.h"
#include "volume/core/store_io.h"
#include "volume/space/span.h"

static void derive_key(uint8_t key[static SB_KEY_BYTES], const struct sb_volume *volume,
                       struct sb_workspace *work, const struct sb_span *span,
                       const struct sb_entry *entry)
{
    uint8_t fields[12 + SB_KEYCOUNT_BYTES];
    sb_put_le64(fields, span->first / SB_NUGGET_FLAKES);
    sb_put_le32(fields + 8, entry->cipher);
    memcpy(fields + 12, entry->keycount, SB_KEYCOUNT_BYTES);
    const uint8_t *region_key = volume->secrets->region_keys[span->region][entry->generation];
    /* A panic cannot reach an engine that is at work, so none may remember a mirror's key. */
    if (volume->record.strategy == SB_MIRRORED)
        sb_derive(key, region_key, "flake", fields, sizeof(fields));
    else
        sb_engine_derive(work->engine, key, region_key, "flake", fields, sizeof(fields));
}

static bool is_live(const struct sb_span_flake *flake)
{
    return flake->chosen && sb_holds_data(&flake->entry) && flake->error == 0;
}

/* How many flakes from `start` share its key. */
static unsigned run_length(const struct sb_span *span, unsigned start)
{
    const struct sb_entry *first = &span->flakes[start].entry;
    unsigned end = start + 1;
    while (end < span->count && is_live(&span->flakes[end]) &&
           span->flakes[end].entry.cipher == first->cipher &&
           memcmp(span->flakes[end].entry.keycount, first->keycount, SB_KEYCOUNT_BYTES) == 0)
        end++;
    return end - start;
}

static struct sb_run run_at(struct sb_span *span, unsigned start, const uint8_t *key,
                            uint8_t (*tags)[SB_TAG_BYTES])
{
    bool expanded = sb_cipher_by_id(span->flakes[start].entry.cipher)->expanded;
    return (struct sb_run){
        .key = key,
        .index = (span->first + start) % SB_NUGGET_FLAKES,
        .count = run_length(span, start),
        .tags = tags,
        .extras = expanded ? &span->extras[start] : NULL,
    };
}

static size_t list_transfers(struct sb_io ios[static SB_MAX_LEAF_FLAKES],
                             const struct sb_span *span, uint8_t *buffer)
{
    size_t count = 0;
    for (size_t i = 0; i < span->count; i++)
        if (is_live(&span->flakes[i]))
            sb_io_append(ios, &count, buffer + i * SB_FLAKE_BYTES, span->flakes[i].offset);
    return count;
}

/* After a failure, goes flake by flake, so that one bad sector costs one flake. */
static void read_flakes(struct sb_volume *volume, struct sb_span *span, uint8_t *buffer)
{
    struct sb_io ios[SB_MAX_LEAF_FLAKES];
    int rc = sb_load(volume, ios, list_transfers(ios, span, buffer));
    for (size_t i = 0; rc && i < span->count; i++) {
        struct sb_span_flake *flake = &span->flakes[i];
        struct sb_io io = {buffer + i * SB_FLAKE_BYTES, SB_FLAKE_BYTES, flake->offset};
        if (is_live(flake))
            flake->error = span->count == 1 || rc == -ENOTCONN ? rc : sb_load(volume, &io, 1);
    }
}

static unsigned open_run(struct sb_volume *volume, struct sb_workspace *work, struct sb_span *span,
                         unsigned start, uint8_t *buffer, bool decrypt)
{
    struct sb_span_flake *flakes = &span->flakes[start];
    uint8_t key[SB_KEY_BYTES];
    uint8_t tags[SB_MAX_LEAF_FLAKES][SB_TAG_BYTES];
    bool bad[SB_MAX_LEAF_FLAKES];

    derive_key(key, volume, work, span, &flakes->entry);
    struct sb_run run = run_at(span, start, key, tags);
    run.in = buffer;
    run.out = decrypt ? buffer : NULL;
    for (unsigned i = 0; i < run.count; i++)
        memcpy(tags[i], flakes[i].entry.tag, SB_TAG_BYTES);
    int rc = sb_cipher_open(work->engine, sb_cipher_by_id(flakes->entry.cipher), &run, bad);
    sb_wipe(key, sizeof(key));

    for (unsigned i = 0; rc && i < run.count; i++)
        flakes[i].error = rc != -EBADMSG ? -EIO : bad[i] ? rc : 0;
    return run.count;
}

/* Says whether any flake did not authenticate. */
static bool open_flakes(struct sb_volume *volume, struct sb_workspace *work, struct sb_span *span,
                        uint8_t *buffer, bool decrypt)
{
    for (unsigned i = 0; i < span->count;)
        i += is_live(&span->flakes[i])
                 ? open_run(volume, work, span, i, buffer + (size_t)i * SB_FLAKE_BYTES, decrypt)
                 : 1;
    for (unsigned i = 0; i < span->count; i++)
        if (span->flakes[i].chosen && span->flakes[i].error == -EBADMSG)
            return true;
    return false;
}

bool sb_span_is_authentic(struct sb_volume *volume, struct sb_workspace *work, struct sb_span *span,
                          uint8_t *buffer)
{
    open_flakes(volume, work, span, buffer, false);
    bool authentic = true;
    for (unsigned i = 0; i < span->count; i++) {
        authentic &= span->flakes[i].error == 0;
        span->flakes[i].error = 0;
    }
    return authentic;
}

int sb_span_fetch(struct sb_volume *volume, struct sb_workspace *work, struct sb_span *span,
                  uint8_t *buffer, bool decrypt)
{
    for (unsigned readings = 0;;) {
        read_flakes(volume, span, buffer);
        if (!open_flakes(volume, work, span, buffer, decrypt) ||
            !sb_read_again(volume->store, &readings))
            break;
        for (unsigned i = 0; i < span->count; i++)
            if (span->flakes[i].chosen && span->flakes[i].error == -EBADMSG)
                span->flakes[i].error = 0;
    }

    int rc = 0;
    for (size_t i = 0; i < span->count; i++) {
        struct sb_span_flake *flake = &span->flakes[i];
        if (!flake->chosen || is_live(flake))
            continue;
        if (flake->entry.state == SB_LOST)
            flake->error = -EBADMSG;
        if (decrypt)
            memset(buffer + i * SB_FLAKE_BYTES, 0, SB_FLAKE_BYTES);
        rc = rc ? rc : flake->error;
    }
    return rc;
}

int sb_span_seal(struct sb_volume *volume, struct sb_workspace *work, struct sb_span *span,
                 unsigned cipher, const uint8_t *plaintext)
{
    struct sb_entry sealing = {.cipher = (uint8_t)cipher, .generation = sb_generation(volume)};
    sb_next_keycount(volume, sealing.keycount);
    for (unsigned i = 0; i < span->count; i++) {
        struct sb_span_flake *flake = &span->flakes[i];
        if (flake->chosen) {
            flake->error = 0;
            flake->entry.cipher = sealing.cipher;
            flake->entry.generation = sealing.generation;
            memcpy(flake->entry.keycount, sealing.keycount, SB_KEYCOUNT_BYTES);
        }
    }

    uint8_t key[SB_KEY_BYTES];
    uint8_t tags[SB_MAX_LEAF_FLAKES][SB_TAG_BYTES];
    derive_key(key, volume, work, span, &sealing);
    int rc = 0;
    for (unsigned start = 0; start < span->count && rc == 0;) {
        if (!span->flakes[start].chosen) {
            start++;
            continue;
        }
        struct sb_run run = run_at(span, start, key, tags);
        run.in = plaintext + (size_t)start * SB_FLAKE_BYTES;
        run.out = work->buffer + (size_t)start * SB_FLAKE_BYTES;
        rc = sb_cipher_seal(work->engine, sb_cipher_by_id(cipher), &run);
        for (unsigned i = 0; i < run.count; i++)
            memcpy(span->flakes[start++].entry.tag, tags[i], SB_TAG_BYTES);
    }
    sb_wipe(key, sizeof(key));
    return rc;
}

int sb_span_write(struct sb_volume *volume, struct sb_workspace *work, const struct sb_span *span)
{
    struct sb_io ios[SB_MAX_LEAF_FLAKES];
    return sb_save_or_remap(volume, ios, list_transfers(ios, span, work->buffer));
}
