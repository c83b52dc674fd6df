/* cipher list, cipher set and cipher convert. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "cmd/common/progress.h"
#include "cmd/ctl/report.h"
#include "cmd/ctl/verbs.h"

enum {
    GLANCE_MS = 10,
    BENCHMARK_MS = 250,
};

static void print_list(const json_t *list)
{
    const json_t *ciphers = json_object_get(list, "ciphers");
    puts("cipher              key  seal MB/s  open MB/s  rounds  randomized  expanded  use");
    for (size_t i = 0; i < json_array_size(ciphers); i++) {
        const json_t *cipher = json_array_get(ciphers, i);
        printf("%-18s  %3" PRIu64 "  %9.0f  %9.0f  %6.2f  %-10s  %-8s  %s\n",
               text_at(cipher, "name"), count_at(cipher, "key_bits"),
               (double)count_at(cipher, "seal_bytes_per_second") / 1e6,
               (double)count_at(cipher, "open_bytes_per_second") / 1e6,
               json_number_value(json_object_get(cipher, "rounds")),
               flag_at(cipher, "randomized") ? "yes" : "no",
               flag_at(cipher, "expanded") ? "yes" : "no",
               flag_at(cipher, "trusted") ? "trusted" : "research");
    }
    puts("\nSpeeds are of one core, with authentication. Rounds are relative to the family's\n"
         "standard. Keep real data only under a trusted cipher.");
}

static json_t *describe_cipher(const struct sb_cipher *cipher, double seal, double open)
{
    return json_pack("{ss si sI sI sf sb sb sb}", "name", cipher->name, "key_bits",
                     (int)cipher->key_bits, "seal_bytes_per_second", (json_int_t)seal,
                     "open_bytes_per_second", (json_int_t)open, "rounds", cipher->rounds,
                     "randomized", cipher->randomized, "expanded", cipher->expanded, "trusted",
                     cipher->trusted);
}

enum sb_status run_cipher_list(struct target *target, struct sb_error *error)
{
    const struct arguments *arguments = target->arguments;
    if (given(arguments, OPT_XTS_ENGINE))
        SB_TRY(sb_engine_choose_xts(arguments->text[OPT_XTS_ENGINE], error));
    SB_TRY(sb_engine_check(error));

    AUTO_JSON *list = json_pack("{s[]}", "ciphers");
    for (unsigned id = 0; id < SB_CIPHER_COUNT; id++) {
        const struct sb_cipher *cipher = sb_cipher_by_id(id);
        double seal;
        double open;
        int rc = sb_cipher_measure(
            cipher, given(arguments, OPT_BENCHMARK) ? BENCHMARK_MS : GLANCE_MS, &seal, &open);
        if (rc < 0)
            return sb_fail_errno(error, rc, "cannot measure %s", cipher->name);
        json_array_append_new(json_object_get(list, "ciphers"),
                              describe_cipher(cipher, seal, open));
    }
    return report_print(list, print_list, arguments, error);
}

enum sb_status run_cipher_set(struct target *target, struct sb_error *error)
{
    const struct sb_cipher *cipher;
    SB_TRY(find_cipher(&cipher, target->arguments->operands[0], error));
    SB_TRY(target_reach(target, SB_STORE_WRITE, error));
    if (target->daemon.found) {
        const struct link_request request = {CONTROL_SET_CIPHER, cipher->name, strlen(cipher->name),
                                             NULL};
        SB_TRY(link_ask(&target->daemon, &request, NULL, error));
    } else {
        SB_TRY(target_open_volume(target, false, error));
        SB_TRY(sb_volume_set_cipher(target->volume, cipher, error));
        SB_TRY(target_close_volume(target, error));
    }
    say("The active cipher of %s is now %s.", target->backing, cipher->name);
    warn_of_cipher(cipher);
    return SB_OK;
}

enum sb_status run_cipher_convert(struct target *target, struct sb_error *error)
{
    SB_TRY(target_reach(target, SB_STORE_WRITE, error));
    if (!target->daemon.found)
        SB_TRY(target_open_volume(target, false, error));

    struct progress progress;
    const struct sb_progress hook = progress_start(&progress, "Converting");
    const struct link_request request = {.kind = CONTROL_CONVERT, .progress = &hook};
    SB_TRY(target->daemon.found ? link_ask(&target->daemon, &request, NULL, error)
                                : sb_volume_convert(target->volume, &hook, error));
    SB_TRY(target_close_volume(target, error));
    say("All of %s is under its active cipher.", target->backing);
    return SB_OK;
}
