/* sb-init: makes a volume. It checks the options and BACKING before it asks for a passphrase. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "admin/signatures.h"
#include "base/files.h"
#include "cmd/common/describe.h"
#include "cmd/common/key.h"
#include "cmd/common/paths.h"
#include "cmd/common/program.h"
#include "cmd/common/progress.h"
#include "cmd/common/units.h"
#include "cmd/control/link.h"
#include "cmd/init/container.h"
#include "cmd/init/fill.h"
#include "cmd/init/layout.h"
#include "cmd/init/sector.h"

static const struct option_use options[] = {
    {OPT_SIZE, "the size that clients see, such as 64M, 1.5G or 2TiB;\n"
               "for a selective volume, a list: 8G,1G"},
    USE(OPT_PREALLOCATE),
    USE(OPT_FROM),
    USE(OPT_FROM_FORMAT),
    USE(OPT_WRITE_ZEROS),
    {OPT_FORCE, "overwrite a volume, file system or partition table"},
    KEY_OPTIONS,
    {OPT_KEY_SLOT, "put the key in slot N (0 to 31)"},
    COST_OPTIONS,
    {OPT_COUNTER, "file:PATH, rpmb:DEVICE[,slot=N], tpm:[TCTI] or none;\n"
                  "by default, a file in the state directory"},
    USE(OPT_COUNTER_KEY),
    USE(OPT_TAKE_SLOT),
    USE(OPT_CIPHER),
    USE(OPT_STRATEGY),
    USE(OPT_ALLOW_CIPHER),
    USE(OPT_FORMAT),
    USE(OPT_LABEL),
    {OPT_SECTOR_SIZE, "the logical sector of its kernel devices: 4096,\nor what the source needs"},
    USE(OPT_JSON),
    USE(OPT_END),
};

static const char usage[] = "Usage: sb-init [OPTION...] BACKING\n"
                            "Make a StrongBox volume in BACKING: a file, block device or NBD URI.\n"
                            "Without --size or --from, the volume fills the existing BACKING.";

struct job {
    struct arguments arguments;
    const char *backing;
    struct sb_format_options format;
    struct source source;
    struct fill fill;
    struct sector_need sector;
    struct sb_store *store; /* NULL while the file is yet to be made */
    bool created;           /* the file is ours to remove */
    struct sb_signatures signatures;
    struct secret key, device_key;
};

static _Atomic int interrupted;

static void on_signal(int number)
{
    interrupted = number;
}

/* The first signal lets the format clean up after itself. A second one ends it at once. */
static void defer_signals(void)
{
    static const int deferred[] = {SIGINT, SIGTERM, SIGHUP};
    const struct sigaction once = {
        .sa_handler = on_signal,
        .sa_flags = (int)(SA_RESETHAND | SA_RESTART),
    };
    for (size_t i = 0; i < SB_COUNT_OF(deferred); i++)
        if (signal(deferred[i], SIG_IGN) != SIG_IGN)
            sigaction(deferred[i], &once, NULL);
}

static enum sb_status check_source_options(const struct arguments *arguments,
                                           struct sb_error *error)
{
    static const enum option_id dependent[] = {OPT_FROM_FORMAT, OPT_WRITE_ZEROS};
    for (size_t i = 0; i < SB_COUNT_OF(dependent); i++)
        if (given(arguments, dependent[i]) && !given(arguments, OPT_FROM))
            return sb_fail(error, SB_USAGE, "--%s needs --from", option_name(dependent[i]));
    const char *format = arguments->text[OPT_FROM_FORMAT];
    if (format && strcmp(format, "raw") != 0)
        return sb_fail(error, SB_USAGE,
                       "--from-format takes only raw, not '%s'; without it, a file in another "
                       "format is refused with a recipe",
                       format);
    return SB_OK;
}

static enum sb_status examine_source(struct job *job, struct sb_error *error)
{
    SB_AUTO(sample_close) struct sample sample = {.fd = -1};
    SB_TRY(sample_take(&sample, &job->source, error));

    const struct container *container = NULL;
    if (!given(&job->arguments, OPT_FROM_FORMAT))
        SB_TRY(container_find(&container, &sample, error));
    if (container && job->source.regular)
        return container_refuse(container, job->source.name, error);
    /* A device or an export is a disk, whatever its users have written on it. */
    if (container)
        sb_log(SB_LOG_WARNING, "what %s holds is %s, and is copied as it is", job->source.name,
               container->what);
    return sector_find_need(&job->sector, &sample, error);
}

static enum sb_status plan_copy(struct job *job, struct sb_error *error)
{
    SB_TRY(source_open(&job->source, job->arguments.text[OPT_FROM], error));
    SB_TRY(source_check_apart(&job->source, job->backing, error));
    job->fill = (struct fill){
        .source = &job->source,
        .destination = job->backing,
        .interrupted = &interrupted,
        .write_zeros = given(&job->arguments, OPT_WRITE_ZEROS),
    };
    job->format.fill = fill_volume;
    job->format.context = &job->fill;
    return examine_source(job, error);
}

static enum sb_status plan(struct job *job, struct sb_error *error)
{
    const struct arguments *arguments = &job->arguments;
    if (arguments->count != 1)
        return sb_fail(error, SB_USAGE, "give one BACKING to format; see sb-init --help");
    job->backing = arguments->operands[0];
    SB_TRY(key_check_options(arguments, error));
    if (same_path(job->backing, arguments->text[OPT_KEY_FILE]) ||
        same_path(job->backing, arguments->text[OPT_COUNTER_KEY]))
        return sb_fail(error, SB_USAGE, "%s is the key file itself", job->backing);

    SB_TRY(check_source_options(arguments, error));
    if (given(arguments, OPT_FROM))
        SB_TRY(plan_copy(job, error));
    job->format.preallocate = given(arguments, OPT_PREALLOCATE);
    job->format.slot = key_slot_option(arguments);
    job->format.format = (unsigned)arguments->number[OPT_FORMAT];
    job->format.label = arguments->text[OPT_LABEL];
    job->format.sector_size = (unsigned)arguments->number[OPT_SECTOR_SIZE];
    if (!given(arguments, OPT_SECTOR_SIZE) && job->format.format != 1)
        job->format.sector_size = job->sector.bytes;
    else if (!given(arguments, OPT_FORMAT))
        job->format.format = SB_FORMAT_VERSION; /* Format 1 cannot record it. */
    SB_TRY(layout_parse(&job->format, arguments, job->source.size, error));
    SB_TRY(key_read_binding(&job->format.counter, &job->device_key, arguments, error));
    return sb_format_check(&job->format, error);
}

static enum sb_status check_new_file(const struct job *job, struct sb_error *error)
{
    if (job->format.sizes[0] == 0)
        return sb_fail(error, SB_USAGE, "%s does not exist; give --size to create it",
                       job->backing);
    /* A mistyped device would otherwise become a file in memory, gone at the next boot. */
    if (sb_is_in_dev(job->backing))
        return sb_fail(error, SB_IO, "there is no device %s", job->backing);
    int rc = check_directory_of(job->backing);
    return rc ? sb_fail_errno(error, rc, "cannot create %s", job->backing) : SB_OK;
}

static enum sb_status examine_backing(struct job *job, struct sb_error *error)
{
    struct stat status;
    if (!sb_store_is_uri(job->backing) && lstat(job->backing, &status) != 0 && errno == ENOENT)
        return check_new_file(job, error);

    SB_TRY(link_refuse_served(job->backing, error));
    SB_TRY(sb_store_open(&job->store, job->backing, SB_STORE_WRITE, error));
    SB_TRY(sb_signatures_find(&job->signatures, job->store, job->backing, error));
    if (job->signatures.found[0] && !given(&job->arguments, OPT_FORCE))
        return sb_fail(error, SB_BUSY, "%s already holds %s; --force overwrites it",
                       job->store->name, job->signatures.found);
    if (job->format.sizes[0] == 0 && job->store->size == 0)
        return sb_fail(error, SB_USAGE, "%s is empty; give --size", job->store->name);
    if (!job->store->extendable && job->format.sizes[0] > job->store->size)
        return sb_fail(error, SB_USAGE, "%s has only %s, too little for a volume of %s",
                       job->store->name, SIZE_TEXT(job->store->size),
                       SIZE_TEXT(job->format.sizes[0]));
    if (job->store->physical_block > SB_FLAKE_BYTES)
        sb_log(SB_LOG_WARNING,
               "%s has physical blocks of %s: a power cut during a write can damage other data in "
               "the same block, unless the device protects against that",
               job->store->name, SIZE_TEXT(job->store->physical_block));
    return SB_OK;
}

static enum sb_status create_file(struct job *job, struct sb_error *error)
{
    SB_AUTO_CLOSE int fd = open(job->backing, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    job->created = fd >= 0;
    int rc = fd >= 0 ? sb_sync_parent(job->backing) : -errno;
    if (rc != 0)
        return sb_fail_errno(error, rc, "cannot create %s", job->backing);
    return sb_store_open(&job->store, job->backing, SB_STORE_WRITE, error);
}

/* The header does not have the sector size that the source needs. */
static bool needs_sector_flag(const struct job *job, const struct sb_volume_info *made)
{
    return job->sector.bytes == SMALL_SECTOR && made->sector_size != SMALL_SECTOR;
}

static enum sb_status print_json(const struct job *job, const struct sb_volume_info *made,
                                 struct sb_error *error)
{
    AUTO_JSON *object = describe_summary(&made->summary);
    if (!object)
        return sb_fail(error, SB_NO_MEMORY,
                       "the volume is made, but there is no memory to report it");
    json_object_set_new(object, "backing", describe_text(job->store->name));
    json_object_set_new(object, "source", describe_text(job->source.name));
    json_object_set_new(object, "copied", describe_count(job->fill.copied));
    json_object_set_new(
        object, "sector_size",
        describe_count(needs_sector_flag(job, made) ? SMALL_SECTOR : made->sector_size));
    json_object_set_new(object, "format", json_integer(made->format));
    json_object_set_new(object, "label", describe_label(made->label));
    progress_clear();
    json_dumpf(object, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII);
    putchar('\n');
    return SB_OK;
}

static void print_text(const struct job *job, const struct sb_volume_info *made)
{
    const struct sb_summary *summary = &made->summary;
    say("Formatted %s", job->store->name);
    say_field("uuid", "%s", sb_uuid_text((char[SB_UUID_TEXT]){0}, summary->uuid));
    if (made->label[0])
        say_field("label", "%s", made->label);
    if (summary->strategy != SB_FORWARD)
        say_field("strategy", "%s", sb_strategy_name(summary->strategy));
    for (unsigned i = 0; i < summary->regions; i++)
        say_field(summary->strategy == SB_FORWARD ? "size" : "region", "%s under %s",
                  SIZE_TEXT(summary->region[i].size), summary->region[i].cipher->name);
    say_field("counter", "%s", summary->counter);
    if (job->format.fill)
        say_field("copied", "%s of data from %s", SIZE_TEXT(job->fill.copied), job->source.name);
    if (made->sector_size == SMALL_SECTOR)
        say_field("sector size", "%u", made->sector_size);
    if (needs_sector_flag(job, made))
        say_field("attach with", "sb-daemon --sector-size 512");
}

static enum sb_status report(const struct job *job, const struct sb_volume_info *made,
                             struct sb_error *error)
{
    const struct sb_summary *summary = &made->summary;
    if (given(&job->arguments, OPT_JSON))
        SB_TRY(print_json(job, made, error));
    else
        print_text(job, made);

    fflush(stdout);
    for (unsigned i = 0; i < summary->regions; i++)
        warn_of_cipher(summary->region[i].cipher);
    warn_of_counter(made);
    if (needs_sector_flag(job, made))
        sb_log(SB_LOG_WARNING,
               "the source has %s, which the kernel can use only if the volume is attached with "
               "sb-daemon --sector-size 512",
               job->sector.reason);
    return SB_OK;
}

static enum sb_status format(struct job *job, struct sb_error *error)
{
    SB_TRY(plan(job, error));
    SB_TRY(examine_backing(job, error));
    SB_TRY(key_read_new(&job->key, &job->arguments, OPT_KEY_FILE, job->backing, error));
    SB_TRY(key_tune_cost(&job->format.cost, &job->arguments, error));
    job->format.passphrase = secret_passphrase(&job->key);

    defer_signals();
    if (!job->store)
        SB_TRY(create_file(job, error));
    struct sb_wiping_store wiping;
    sb_wiping_store_init(&wiping, job->store, &job->signatures);
    struct sb_volume_info made;
    enum sb_status status = sb_volume_format(&wiping.store, &job->format, &made, error);
    /* A format that fails this late may keep its counter, and only the file leads to that. */
    if (wiping.header_written)
        job->created = false;
    return status == SB_OK ? report(job, &made, error) : status;
}

static enum sb_status run(int argc, char **argv, struct sb_error *error)
{
    struct job job = {.source.fd = -1, .sector.bytes = DEFAULT_SECTOR};
    SB_TRY(options_parse(&job.arguments, argc, argv, options, "sb-init", error));
    if (program_explain(&job.arguments, usage, options))
        return SB_OK;

    enum sb_status status = format(&job, error);
    if (status != SB_OK && job.created)
        unlink(job.backing);
    sb_store_close(job.store);
    source_close(&job.source);
    secret_free(&job.key);
    secret_free(&job.device_key);
    if (status != SB_OK && interrupted) {
        sb_log(SB_LOG_ERROR, "%s", error->message);
        raise(interrupted);
    }
    return status;
}

int main(int argc, char **argv)
{
    return program_run("sb-init", SB_LOG_WARNING, run, argc, argv);
}
