/*
 * The way to a TPM, with a time limit on every call. tpm2-tss has none: its synchronous calls, and
 * the transports of the simulators, block for as long as the TPM does. So each call runs on a
 * thread of its own, which is left behind if it takes too long.
 *
 * Nothing stays loaded in the TPM between calls. Thus a suspend or a restart of the TPM leaves
 * nothing to mend.
 */
#pragma once

#include <tss2/tss2_esys.h>

#include "counter/counter.h"

/* An operation's arguments and results. It holds no pointer, since it may outlive its caller. */
struct sb_tpm_call {
    TPMS_NV_PUBLIC index;
    TPM2_HANDLE twin;
    unsigned secret; /* which of the link's two */
    TPM2B_MAX_NV_BUFFER data;
    TPML_HANDLE handles;
};

/* One attempt at an operation. The session and the key are flushed at its end. */
struct sb_tpm_visit {
    ESYS_CONTEXT *esys;
    ESYS_TR session, salt_key;
    const uint8_t *secret;
    struct sb_tpm_call *call;
};

typedef TSS2_RC sb_tpm_operation(struct sb_tpm_visit *visit);

/* The link's own failures, in the layer that tpm2-tss leaves unused. */
#define SB_TPM_SILENT (TSS2_RC_LAYER(0x80) | 1)
#define SB_TPM_NO_THREAD (TSS2_RC_LAYER(0x80) | 2)

struct sb_tpm_link;

/* Contacts nothing yet. `secret` may be NULL. Returns NULL if memory is short. */
struct sb_tpm_link *sb_tpm_link_new(const char *tcti, const uint8_t *secret);

/* A link has two secrets, and starts with number 0. */
void sb_tpm_link_set_secret(struct sb_tpm_link *link, unsigned number, const uint8_t *secret);

/*
 * Runs an operation, again and again while the TPM asks for patience. After SB_TPM_SILENT it may
 * yet take effect, and until it has ended every other fails at once.
 */
TSS2_RC sb_tpm_perform(struct sb_tpm_link *link, sb_tpm_operation *operate,
                       struct sb_tpm_call *call);

/*
 * Locks a counter by `name`, which holds by whichever TCTI the TPM is reached, and by a byte of the
 * device node, which holds across network namespaces. Drops any earlier lock. Returns 0, -EBUSY or
 * another negative errno.
 */
int sb_tpm_link_lock(struct sb_tpm_link *link, const char *name, const char *device, uint32_t byte);

/* If an operation was left behind, the locks last until it ends, so that nobody overtakes it. */
void sb_tpm_link_free(struct sb_tpm_link *link);

/* The TPM's response code, less the number of the argument it blames; 0 if the TPM gave none. */
TPM2_RC sb_tpm_code(TSS2_RC rc);

#define TSS_TRY(call)                                                                              \
    do {                                                                                           \
        TSS2_RC tried = (call);                                                                    \
        if (tried != TSS2_RC_SUCCESS)                                                              \
            return tried;                                                                          \
    } while (0)
