/* Stands for `tpm:` in a build without tpm2-tss, where such a counter is valid but out of reach. */
#include "counter/kinds.h"

static enum sb_status tpm_check(const char *place, struct sb_error *error)
{
    (void)place, (void)error;
    return SB_OK;
}

static enum sb_status tpm_open(struct sb_counter **counter, const char *place,
                               const struct sb_counter_request *request, struct sb_error *error)
{
    (void)counter, (void)place;
    return sb_fail(error, SB_UNREACHABLE,
                   "cannot open the counter %s: this build has no TPM support (-DSB_TPM=ON)",
                   request->spec);
}

static enum sb_status tpm_list(struct sb_counter_list *list, const char *place,
                               const struct sb_counter_request *request, struct sb_error *error)
{
    (void)list;
    return tpm_open(NULL, place, request, error);
}

const struct sb_counter_kind sb_tpm_counter = {
    .name = "tpm",
    .hardware = true,
    .check = tpm_check,
    .open = tpm_open,
    .list = tpm_list,
};
