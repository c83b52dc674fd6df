#include "store/nbd_connect.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/util.h"

enum {
    CONNECT_MS = 30000
};

int sb_nbd_run_while(struct nbd_handle *handle, int (*busy)(struct nbd_handle *), unsigned limit_ms)
{
    uint64_t deadline = sb_now_ms() + limit_ms;
    while (busy(handle)) {
        uint64_t now = sb_now_ms();
        if (now >= deadline)
            return -ETIMEDOUT;
        if (nbd_poll(handle, (int)(deadline - now)) < 0)
            return -1;
    }
    return 0;
}

static bool is_between(const char *version, const char *first, const char *end)
{
    return strverscmp(version, first) >= 0 && strverscmp(version, end) < 0;
}

/* Odd minor numbers are development versions, and none before 1.22 is relied on. */
bool sb_nbd_checks_certificates(const char *version)
{
    return is_between(version, "1.18.5", "1.19") || is_between(version, "1.20.2", "1.21") ||
           strverscmp(version, "1.22") >= 0;
}

/* What follows `key`, as in "name=", in the query of `uri`; or NULL. */
static const char *parameter(const char *uri, const char *key)
{
    for (const char *at = strchr(uri, '?'); at; at = strchr(at + 1, '&'))
        if (strncmp(at + 1, key, strlen(key)) == 0)
            return at + 1 + strlen(key);
    return NULL;
}

static bool holds_authority(const char *directory, size_t length, const char *below)
{
    char path[PATH_MAX];
    snprintf(path, sizeof(path), "%.*s%s/ca-cert.pem", (int)length, directory, below);
    return access(path, R_OK) == 0;
}

/* Looks where nbd_set_tls_certificates(3) says that libnbd does. */
static bool finds_authority(const char *uri)
{
    const char *directory = parameter(uri, "tls-certificates=");
    const char *home = getenv("HOME");
    if (directory)
        return holds_authority(directory, strcspn(directory, "&"), "");
    if (geteuid() == 0 || !home)
        return holds_authority("", 0, "/etc/pki/libnbd");
    return holds_authority(home, strlen(home), "/.pki/libnbd") ||
           holds_authority(home, strlen(home), "/.config/pki/libnbd");
}

/* With CVE-2024-7383, libnbd checks a certificate only over TCP, and only against a ca-cert.pem. */
static enum sb_status check_tls(struct nbd_handle *handle, const char *uri, const char *name,
                                struct sb_error *error)
{
    const char *version = nbd_get_version(handle);
    if (nbd_get_tls(handle) == LIBNBD_TLS_DISABLE || sb_nbd_checks_certificates(version) ||
        parameter(uri, "tls-verify-peer=false"))
        return SB_OK;

    /* This is the URI as libnbd understood it, with its parameters decoded. */
    SB_AUTO_FREE char *parsed = nbd_get_uri(handle);
    if (parsed && (parameter(parsed, "tls-psk-file=") ||
                   (strncmp(parsed, "nbds:", 5) == 0 && finds_authority(parsed))))
        return SB_OK;
    if (parsed && parameter(parsed, "socket=")) {
        sb_log(SB_LOG_WARNING,
               "libnbd %s checks no certificate on a Unix socket (CVE-2024-7383), so only its path "
               "says who serves %s",
               version, name);
        return SB_OK;
    }
    return sb_fail(error, SB_IO,
                   "cannot connect to %s: libnbd %s would accept any certificate (CVE-2024-7383); "
                   "give tls-psk-file=FILE, or over TCP tls-certificates=DIRECTORY with a readable "
                   "ca-cert.pem, or use libnbd 1.22",
                   name, version);
}

enum sb_status sb_nbd_connect(struct nbd_handle *handle, const char *uri, const char *name,
                              struct sb_error *error)
{
    /* The URI is the owner's own, so it may name TLS keys. */
    int rc = -1;
    if (handle && nbd_set_uri_allow_local_file(handle, true) == 0 &&
        nbd_aio_connect_uri(handle, uri) == 0) {
        SB_TRY(check_tls(handle, uri, name, error));
        rc = sb_nbd_run_while(handle, nbd_aio_is_connecting, CONNECT_MS);
    }
    if (rc == -ETIMEDOUT)
        return sb_fail_errno(error, rc, "cannot connect to %s", name);
    if (rc == 0 && nbd_aio_is_ready(handle))
        return SB_OK;

    /* libnbd puts its function's name first, and may quote a URI that has a password. */
    const char *reason = rc == 0 ? NULL : nbd_get_error();
    reason = reason ? strstr(reason, ": ") : NULL;
    if (!reason || (strcmp(uri, name) != 0 && strstr(reason, uri)))
        reason = ": the connection could not be set up";
    return sb_fail(error, rc != 0 && nbd_get_errno() == EACCES ? SB_DENIED : SB_IO,
                   "cannot connect to %s%s", name, reason);
}
