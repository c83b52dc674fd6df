#include "crypto/ciphers/af_alg.h"

#include <errno.h>
#include <linux/if_alg.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

int sb_ecb_open(struct sb_ecb *ecb)
{
    const struct sockaddr_alg address = {
        .salg_family = AF_ALG,
        .salg_type = "skcipher",
        .salg_name = "ecb(aes)",
    };
    int fd = socket(AF_ALG, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -errno;
    if (bind(fd, (const struct sockaddr *)&address, sizeof(address)) < 0) {
        int result = -errno;
        close(fd);
        return result;
    }
    *ecb = (struct sb_ecb){.algorithm = fd, .operation = -1};
    return 0;
}

static void end_operation(struct sb_ecb *ecb)
{
    if (ecb->operation >= 0)
        close(ecb->operation);
    ecb->operation = -1;
}

void sb_ecb_close(struct sb_ecb *ecb)
{
    end_operation(ecb);
    close(ecb->algorithm);
}

int sb_ecb_key(struct sb_ecb *ecb, const uint8_t key[static 32])
{
    /* The kernel refuses a new key while an operation uses the old one. */
    end_operation(ecb);
    if (setsockopt(ecb->algorithm, SOL_ALG, ALG_SET_KEY, key, 32) < 0)
        return -errno;
    ecb->operation = accept4(ecb->algorithm, NULL, NULL, SOCK_CLOEXEC);
    return ecb->operation < 0 ? -errno : 0;
}

int sb_ecb_crypt(const struct sb_ecb *ecb, void *blocks, size_t length, bool encrypt)
{
    const uint32_t direction = encrypt ? ALG_OP_ENCRYPT : ALG_OP_DECRYPT;
    _Alignas(struct cmsghdr) uint8_t control[CMSG_SPACE(sizeof(direction))] = {0};
    struct iovec data = {blocks, length};
    struct msghdr message = {
        .msg_iov = &data,
        .msg_iovlen = 1,
        .msg_control = control,
        .msg_controllen = sizeof(control),
    };
    struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    header->cmsg_level = SOL_ALG;
    header->cmsg_type = ALG_SET_OP;
    header->cmsg_len = CMSG_LEN(sizeof(direction));
    memcpy(CMSG_DATA(header), &direction, sizeof(direction));

    ssize_t moved = TEMP_FAILURE_RETRY(sendmsg(ecb->operation, &message, 0));
    if (moved == (ssize_t)length)
        moved = TEMP_FAILURE_RETRY(read(ecb->operation, blocks, length));
    if (moved == (ssize_t)length)
        return 0;
    /* A driver's EBADMSG must not pass for a flake that does not authenticate. */
    return moved < 0 && errno != EBADMSG ? -errno : -EIO;
}
