/*
 * The counter `tpm:[TCTI]`: an ordinary NV index that only the volume's secret can read or write.
 * Every access runs in an HMAC session, so the secret stays off the bus, and responses are
 * authentic and fresh.
 *
 * Nothing stays loaded in the TPM between operations. Thus a suspend, a restart of the TPM or a
 * killed daemon leaves nothing to mend.
 */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sodium.h>
#include <stdio.h>
#include <tss2/tss2_esys.h>
#include <tss2/tss2_rc.h>
#include <tss2/tss2_tctildr.h>

#include "base/bytes.h"
#include "base/clock.h"
#include "base/files.h"
#include "counter/device.h"
#include "counter/kinds.h"

#define PREFIX "tpm:"
#define DEVICE_TCTI "device:"
#define BROKER_TCTI "tabrmd"
#define DEFAULT_TCTI DEVICE_TCTI "/dev/tpmrm0"

/* NO_DA: another program's wrong guesses must not lock us out. Not ORDERLY: that is kept in RAM. */
#define ATTRIBUTES (TPMA_NV_AUTHREAD | TPMA_NV_AUTHWRITE | TPMA_NV_NO_DA)

enum {
    FIRST_INDEX = 0x01800000, /* the range that is set aside for the TPM's owner */
    INDICES = 0x00400000,
    CANDIDATES = 8,
    LABEL_BYTES = 32,

    FIRST_PAUSE_MS = 20,
    LAST_PAUSE_MS = 5120, /* ten seconds in all */
    DEFAULT_BUMP_SECONDS = 3600,
};

struct tpm_counter {
    struct sb_counter counter;
    TSS2_TCTI_CONTEXT *tcti;
    bool tcti_suspect;
    TPM2B_AUTH *secret; /* in guarded memory */
    int name_lock, device_lock;

    TPM2_HANDLE index; /* the volume's if `found`; else a free one, or 0 */
    bool found;
    /*
     * The UUID, then random bytes that tell this index from one in another TPM. It is kept as the
     * index's policy digest, which anybody can read and no policy can match.
     */
    uint8_t label[LABEL_BYTES];
};

/* One attempt at one operation. What it loads is flushed at its end. */
struct visit {
    struct tpm_counter *tpm;
    ESYS_CONTEXT *esys;
    ESYS_TR session, salt_key;
    struct sb_counter_value *value; /* to read into, or to write */
};

#define TSS_TRY(call)                                                                              \
    do {                                                                                           \
        TSS2_RC tried = (call);                                                                    \
        if (tried != TSS2_RC_SUCCESS)                                                              \
            return tried;                                                                          \
    } while (0)

#define NO_SESSIONS ESYS_TR_NONE, ESYS_TR_NONE, ESYS_TR_NONE
#define IN_SESSION(session) (session), ESYS_TR_NONE, ESYS_TR_NONE

static struct tpm_counter *tpm_of(struct sb_counter *counter)
{
    return SB_CONTAINER_OF(counter, struct tpm_counter, counter);
}

static const char *tcti_name(const struct tpm_counter *tpm)
{
    return tpm->counter.address + strlen(PREFIX);
}

/* The TPM's response code, less the number of the argument it blames; 0 if the TPM gave none. */
static TPM2_RC tpm_code(TSS2_RC rc)
{
    TSS2_RC layer = rc & TSS2_RC_LAYER_MASK;
    if (layer != TSS2_TPM_RC_LAYER && layer != TSS2_RESMGR_TPM_RC_LAYER)
        return 0;
    return rc & (rc & TPM2_RC_FMT1 ? TPM2_RC_FMT1 | 0x3f : 0xfff);
}

static TSS2_RC start_session(struct visit *visit)
{
    TPMT_SYM_DEF cipher = {.algorithm = TPM2_ALG_NULL};
    if (visit->salt_key != ESYS_TR_NONE)
        cipher = (TPMT_SYM_DEF){TPM2_ALG_AES, {.aes = 128}, {.aes = TPM2_ALG_CFB}};
    TSS_TRY(Esys_StartAuthSession(visit->esys, visit->salt_key, ESYS_TR_NONE, NO_SESSIONS, NULL,
                                  TPM2_SE_HMAC, &cipher, TPM2_ALG_SHA256, &visit->session));
    TPMA_SESSION encrypted = visit->salt_key != ESYS_TR_NONE ? TPMA_SESSION_DECRYPT : 0;
    return Esys_TRSess_SetAttributes(visit->esys, visit->session,
                                     TPMA_SESSION_CONTINUESESSION | encrypted, 0xff);
}

static TSS2_RC enter_index(struct visit *visit, ESYS_TR *index)
{
    TSS_TRY(Esys_TR_FromTPMPublic(visit->esys, visit->tpm->index, NO_SESSIONS, index));
    TSS_TRY(Esys_TR_SetAuth(visit->esys, *index, visit->tpm->secret));
    return start_session(visit);
}

/* Esys frees its copy of the secret unwiped. */
static TSS2_RC leave_index(struct visit *visit, ESYS_TR index, TSS2_RC rc)
{
    if (index != ESYS_TR_NONE)
        Esys_TR_SetAuth(visit->esys, index, &(TPM2B_AUTH){0});
    return rc;
}

static TSS2_RC read_index(struct visit *visit)
{
    ESYS_TR index = ESYS_TR_NONE;
    SB_AUTO_FREE TPM2B_MAX_NV_BUFFER *data = NULL;
    TSS2_RC rc = enter_index(visit, &index);
    if (rc == TSS2_RC_SUCCESS)
        rc = Esys_NV_Read(visit->esys, index, index, IN_SESSION(visit->session),
                          SB_COUNTER_VALUE_BYTES, 0, &data);

    /* Errors are not authenticated, but a forged "empty" vouches for no volume. */
    *visit->value = (struct sb_counter_value){0};
    if (rc == TSS2_RC_SUCCESS)
        memcpy(visit->value->bytes, data->buffer, SB_COUNTER_VALUE_BYTES);
    return leave_index(visit, index, tpm_code(rc) == TPM2_RC_NV_UNINITIALIZED ? 0 : rc);
}

static TSS2_RC write_index(struct visit *visit)
{
    ESYS_TR index = ESYS_TR_NONE;
    TPM2B_MAX_NV_BUFFER data = {.size = SB_COUNTER_VALUE_BYTES};
    memcpy(data.buffer, visit->value->bytes, SB_COUNTER_VALUE_BYTES);
    TSS2_RC rc = enter_index(visit, &index);
    if (rc == TSS2_RC_SUCCESS)
        rc = Esys_NV_Write(visit->esys, index, index, IN_SESSION(visit->session), &data, 0);
    return leave_index(visit, index, rc);
}

static bool is_own(const struct tpm_counter *tpm, const TPMS_NV_PUBLIC *area)
{
    return (area->attributes & ~TPMA_NV_WRITTEN) == ATTRIBUTES &&
           area->dataSize == SB_COUNTER_VALUE_BYTES && area->authPolicy.size == LABEL_BYTES &&
           memcmp(area->authPolicy.buffer, tpm->label, SB_UUID_BYTES) == 0;
}

/* Looks at every candidate: one that was taken when ours was made may be free by now. */
static TSS2_RC find_index(struct visit *visit)
{
    struct tpm_counter *tpm = visit->tpm;
    tpm->index = 0;
    for (uint32_t i = 0; i < CANDIDATES && !tpm->found; i++) {
        TPM2_HANDLE handle = FIRST_INDEX + (sb_get_be32(tpm->label) + i) % INDICES;
        ESYS_TR index;
        TSS2_RC rc = Esys_TR_FromTPMPublic(visit->esys, handle, NO_SESSIONS, &index);
        if (tpm_code(rc) == TPM2_RC_HANDLE) {
            tpm->index = tpm->index ? tpm->index : handle;
            continue;
        }
        TSS_TRY(rc);

        SB_AUTO_FREE TPM2B_NV_PUBLIC *area = NULL;
        TSS_TRY(Esys_NV_ReadPublic(visit->esys, index, NO_SESSIONS, &area, NULL));
        tpm->found = is_own(tpm, &area->nvPublic);
        if (tpm->found) {
            tpm->index = handle;
            memcpy(tpm->label, area->nvPublic.authPolicy.buffer, LABEL_BYTES);
        }
    }
    return TSS2_RC_SUCCESS;
}

/* A throw-away key of the TPM's, with which a session can hide a parameter from the bus. */
static TSS2_RC make_salt_key(struct visit *visit)
{
    const TPM2B_PUBLIC template = {
        .publicArea.type = TPM2_ALG_ECC,
        .publicArea.nameAlg = TPM2_ALG_SHA256,
        .publicArea.objectAttributes = TPMA_OBJECT_FIXEDTPM | TPMA_OBJECT_FIXEDPARENT |
                                       TPMA_OBJECT_SENSITIVEDATAORIGIN | TPMA_OBJECT_USERWITHAUTH |
                                       TPMA_OBJECT_NODA | TPMA_OBJECT_RESTRICTED |
                                       TPMA_OBJECT_DECRYPT,
        .publicArea.parameters.eccDetail.symmetric = {TPM2_ALG_AES,
                                                      {.aes = 128},
                                                      {.aes = TPM2_ALG_CFB}},
        .publicArea.parameters.eccDetail.scheme.scheme = TPM2_ALG_NULL,
        .publicArea.parameters.eccDetail.curveID = TPM2_ECC_NIST_P256,
        .publicArea.parameters.eccDetail.kdf.scheme = TPM2_ALG_NULL,
    };
    return Esys_CreatePrimary(visit->esys, ESYS_TR_RH_NULL, IN_SESSION(ESYS_TR_PASSWORD),
                              &(TPM2B_SENSITIVE_CREATE){0}, &template, &(TPM2B_DATA){0},
                              &(TPML_PCR_SELECTION){0}, &visit->salt_key, NULL, NULL, NULL, NULL);
}

/* The one time that the secret goes to the TPM. */
static TSS2_RC define_index(struct visit *visit)
{
    TPM2B_NV_PUBLIC area = {
        .nvPublic.nvIndex = visit->tpm->index,
        .nvPublic.nameAlg = TPM2_ALG_SHA256,
        .nvPublic.attributes = ATTRIBUTES,
        .nvPublic.authPolicy.size = LABEL_BYTES,
        .nvPublic.dataSize = SB_COUNTER_VALUE_BYTES,
    };
    memcpy(area.nvPublic.authPolicy.buffer, visit->tpm->label, LABEL_BYTES);

    ESYS_TR index = ESYS_TR_NONE;
    TSS_TRY(make_salt_key(visit));
    TSS_TRY(start_session(visit));
    TSS2_RC rc = Esys_NV_DefineSpace(visit->esys, ESYS_TR_RH_OWNER, IN_SESSION(visit->session),
                                     visit->tpm->secret, &area, &index);
    return leave_index(visit, index, rc);
}

static TSS2_RC undefine_index(struct visit *visit)
{
    ESYS_TR index;
    TSS_TRY(Esys_TR_FromTPMPublic(visit->esys, visit->tpm->index, NO_SESSIONS, &index));
    return Esys_NV_UndefineSpace(visit->esys, ESYS_TR_RH_OWNER, index,
                                 IN_SESSION(ESYS_TR_PASSWORD));
}

/*
 * The broker's TCTI starts a thread, which inherits this one's signal mask. If it took signals, a
 * SIGTERM that the daemon is waiting for would kill the process instead, with nothing committed.
 */
static TSS2_RC load_tcti(const char *name, TSS2_TCTI_CONTEXT **tcti)
{
    if (strncmp(name, BROKER_TCTI, strlen(BROKER_TCTI)) != 0)
        return Tss2_TctiLdr_Initialize(name, tcti);
    sigset_t before = sb_block_signals();
    TSS2_RC rc = Tss2_TctiLdr_Initialize(name, tcti);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return rc;
}

/*
 * A transport that failed in mid-command may be stuck there. The old one is kept unless a new one
 * opens, since the daemon may have given up the privilege for that.
 */
static TSS2_RC connect_tcti(struct tpm_counter *tpm)
{
    if (tpm->tcti && !tpm->tcti_suspect)
        return TSS2_RC_SUCCESS;

    TSS2_TCTI_CONTEXT *fresh = NULL;
    TSS2_RC rc = load_tcti(tcti_name(tpm), &fresh);
    if (rc != TSS2_RC_SUCCESS)
        return tpm->tcti ? TSS2_RC_SUCCESS : rc;
    if (tpm->tcti)
        Tss2_TctiLdr_Finalize(&tpm->tcti);
    tpm->tcti = fresh;
    return TSS2_RC_SUCCESS;
}

typedef TSS2_RC operation(struct visit *visit);

static TSS2_RC attempt(struct tpm_counter *tpm, operation *operate, struct sb_counter_value *value)
{
    struct visit visit = {tpm, NULL, ESYS_TR_NONE, ESYS_TR_NONE, value};
    TSS_TRY(connect_tcti(tpm));
    TSS_TRY(Esys_Initialize(&visit.esys, tpm->tcti, NULL));

    TSS2_RC rc = operate(&visit);
    tpm->tcti_suspect = rc != TSS2_RC_SUCCESS && tpm_code(rc) == 0;
    if (visit.session != ESYS_TR_NONE)
        Esys_FlushContext(visit.esys, visit.session);
    if (visit.salt_key != ESYS_TR_NONE)
        Esys_FlushContext(visit.esys, visit.salt_key);
    Esys_Finalize(&visit.esys);
    return rc;
}

/* The TPM did nothing, and asks for patience: above all, to spare its flash. */
static bool is_transient(TPM2_RC code)
{
    return code == TPM2_RC_NV_RATE || code == TPM2_RC_NV_UNAVAILABLE || code == TPM2_RC_RETRY ||
           code == TPM2_RC_YIELDED || code == TPM2_RC_TESTING || code == TPM2_RC_SESSION_MEMORY;
}

static const char *reason_for(TSS2_RC rc, operation *operate)
{
    bool as_owner = operate == define_index || operate == undefine_index;
    switch (tpm_code(rc)) {
    case TPM2_RC_BAD_AUTH:
    case TPM2_RC_AUTH_FAIL:
        return as_owner ? "the TPM has an owner password, which must be empty for this step"
                        : "its NV index does not accept this volume's secret";
    case TPM2_RC_HANDLE:
        return "its NV index is gone, as after the TPM is cleared";
    case TPM2_RC_NV_SPACE:
        return "the TPM has no room for another NV index";
    case TPM2_RC_NV_RATE:
        return "the TPM keeps limiting the rate of writes; use a longer --bump";
    default:
        return (rc & TSS2_RC_LAYER_MASK) == TSS2_TCTI_RC_LAYER ? "no TPM answers there"
                                                               : Tss2_RC_Decode(rc);
    }
}

static enum sb_status perform(struct tpm_counter *tpm, const char *action, operation *operate,
                              struct sb_counter_value *value, struct sb_error *error)
{
    TSS2_RC rc = attempt(tpm, operate, value);
    for (unsigned pause = FIRST_PAUSE_MS; is_transient(tpm_code(rc)) && pause <= LAST_PAUSE_MS;
         pause *= 2) {
        sb_sleep_ms(pause);
        rc = attempt(tpm, operate, value);
    }
    if (rc == TSS2_RC_SUCCESS)
        return SB_OK;
    return sb_fail(error, SB_UNREACHABLE, "cannot %s the counter %s: %s", action,
                   tpm->counter.address, reason_for(rc, operate));
}

static enum sb_status tpm_read(struct sb_counter *counter, struct sb_counter_value *value,
                               struct sb_error *error)
{
    return perform(tpm_of(counter), "read", read_index, value, error);
}

static enum sb_status tpm_write(struct sb_counter *counter, const struct sb_counter_value *from,
                                const struct sb_counter_value *to, struct sb_error *error)
{
    struct sb_counter_value value;
    SB_TRY(tpm_read(counter, &value, error));
    if (!sb_value_equals(&value, from))
        return sb_counter_fail_moved(error, counter->address);
    value = *to;
    return perform(tpm_of(counter), "write", write_index, &value, error);
}

static enum sb_status tpm_release(struct sb_counter *counter, struct sb_error *error)
{
    return perform(tpm_of(counter), "remove", undefine_index, NULL, error);
}

static void tpm_close(struct sb_counter *counter)
{
    struct tpm_counter *tpm = tpm_of(counter);
    if (tpm->tcti)
        Tss2_TctiLdr_Finalize(&tpm->tcti);
    sb_cleanup_close(&tpm->name_lock);
    sb_cleanup_close(&tpm->device_lock);
    sodium_free(tpm->secret);
    free(tpm);
}

/* The node that the TCTI opens, or NULL. */
static const char *device_of(const struct tpm_counter *tpm)
{
    const char *name = tcti_name(tpm);
    return strncmp(name, DEVICE_TCTI, strlen(DEVICE_TCTI)) == 0 ? name + strlen(DEVICE_TCTI) : NULL;
}

/*
 * The name holds by whichever TCTI the TPM is reached; the device node, across network namespaces.
 * A node that cannot be opened twice, like /dev/tpm0, is its own lock.
 */
static enum sb_status lock_index(struct tpm_counter *tpm, struct sb_error *error)
{
    char hex[2 * LABEL_BYTES + 1];
    tpm->name_lock = sb_lock_name(sodium_bin2hex(hex, sizeof(hex), tpm->label, LABEL_BYTES));
    if (device_of(tpm))
        tpm->device_lock = open(device_of(tpm), O_RDWR | O_CLOEXEC | O_NOCTTY);

    int rc = SB_MIN(tpm->name_lock, 0);
    if (rc == 0 && tpm->device_lock >= 0)
        rc = sb_counter_device_lock(tpm->device_lock, tpm->index, true);
    if (rc == -EBUSY)
        return sb_counter_fail_in_use(error, tpm->counter.address);
    return rc == 0 ? SB_OK : sb_counter_fail_errno(error, rc, "lock", tpm->counter.address);
}

/* tpm2-tss writes to whatever path it is given, and does not say why one fails to open. */
static enum sb_status check_device(const struct tpm_counter *tpm, struct sb_error *error)
{
    const char *device = device_of(tpm);
    int rc = device ? sb_counter_device_check(device, "tpm") : 0;
    if (rc == -ENOTTY)
        return sb_fail(error, SB_UNREACHABLE, "%s is not a TPM: those are named /dev/tpmrmN",
                       device);
    if (rc == 0 && device && faccessat(AT_FDCWD, device, R_OK | W_OK, AT_EACCESS) != 0)
        rc = -errno;
    return rc == 0 ? SB_OK : sb_counter_fail_errno(error, rc, "open", tpm->counter.address);
}

static enum sb_status set_up(struct tpm_counter *tpm, const struct sb_counter_request *request,
                             struct sb_error *error)
{
    const char *address = tpm->counter.address;
    if (!request->secret)
        return sb_fail(error, SB_UNREACHABLE, "the counter %s needs the volume's key", address);
    tpm->secret = sodium_malloc(sizeof(*tpm->secret));
    if (!tpm->secret)
        return sb_counter_fail_errno(error, ENOMEM, "open", address);
    *tpm->secret = (TPM2B_AUTH){.size = SB_COUNTER_KEY_BYTES};
    memcpy(tpm->secret->buffer, request->secret, SB_COUNTER_KEY_BYTES);
    memcpy(tpm->label, request->uuid, SB_UUID_BYTES);
    randombytes_buf(tpm->label + SB_UUID_BYTES, LABEL_BYTES - SB_UUID_BYTES);

    SB_TRY(check_device(tpm, error));
    SB_TRY(perform(tpm, "open", find_index, NULL, error));
    if (!tpm->found && request->mode != SB_COUNTER_CREATE)
        return sb_fail(error, SB_UNREACHABLE,
                       "the counter %s has no NV index for this volume: the TPM was cleared, is "
                       "disabled, or is another one",
                       address);
    if (tpm->index == 0)
        return sb_fail(error, SB_BUSY, "every NV index of %s that this volume could use is taken",
                       address);
    if (request->mode != SB_COUNTER_PEEK)
        SB_TRY(lock_index(tpm, error));
    return tpm->found ? SB_OK : perform(tpm, "create", define_index, NULL, error);
}

static enum sb_status tpm_open(struct sb_counter **counter, const char *place,
                               const struct sb_counter_request *request, struct sb_error *error)
{
    static const struct sb_counter_ops ops = {tpm_read, tpm_write, tpm_release, tpm_close};

    /* The only way to keep tpm2-tss from printing. An owner's own setting stands. */
    setenv("TSS2_LOG", "all+none", 0);

    struct tpm_counter *tpm = malloc(sizeof(*tpm));
    if (!tpm)
        return sb_counter_fail_errno(error, ENOMEM, "open", request->spec);
    *tpm = (struct tpm_counter){
        .counter = {.ops = &ops, .default_bump = DEFAULT_BUMP_SECONDS, .writes_left = -1},
        .name_lock = -1,
        .device_lock = -1,
    };
    bool by_default = !*place || strcmp(place, "device") == 0 || strcmp(place, DEVICE_TCTI) == 0;
    snprintf(tpm->counter.address, SB_COUNTER_ADDRESS_MAX, PREFIX "%s",
             by_default ? DEFAULT_TCTI : place);

    enum sb_status status = set_up(tpm, request, error);
    if (status == SB_OK)
        *counter = &tpm->counter;
    else
        tpm_close(&tpm->counter);
    return status;
}

/*
 * The loader would also take a library's path, or `cmd:` and a shell command. A volume remembers
 * its counter, and opening somebody else's volume must not run their code.
 */
static enum sb_status tpm_check(const char *place, struct sb_error *error)
{
    static const char *const known[] = {"device", BROKER_TCTI, "swtpm", "mssim"};
    size_t length = strcspn(place, ":");
    for (size_t i = 0; i < SB_COUNT_OF(known); i++)
        if (!*place || (length == strlen(known[i]) && memcmp(place, known[i], length) == 0))
            return SB_OK;
    return sb_fail(error, SB_USAGE,
                   "'" PREFIX "%s' is not a counter: use tpm: alone, or with device:PATH, tabrmd, "
                   "swtpm or mssim after it",
                   place);
}

const struct sb_counter_kind sb_tpm_counter = {
    .name = "tpm",
    .hardware = true,
    .check = tpm_check,
    .open = tpm_open,
};
