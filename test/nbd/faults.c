/* A socket that fails while its client is still there. */
#include <errno.h>
#include <stdatomic.h>
#include <sys/socket.h>

#include "frontend/nbd/protocol.h"
#include "nbd/harness.h"

static atomic_int next_failure;

/* glibc renames sendmsg where a 32-bit system has 64-bit time. */
#ifdef __USE_TIME_BITS64
#define SENDMSG(prefix) prefix##__sendmsg64
#else
#define SENDMSG(prefix) prefix##sendmsg
#endif
ssize_t SENDMSG(__real_)(int fd, const struct msghdr *message, int flags);
ssize_t SENDMSG(__wrap_)(int fd, const struct msghdr *message, int flags)
{
    errno = atomic_exchange(&next_failure, 0);
    return errno != 0 ? -1 : SENDMSG(__real_)(fd, message, flags);
}

static void a_reply_outlasts_a_shortage_of_memory(void **state)
{
    struct harness *harness = *state;
    SB_AUTO_CLOSE int fd = raw_open(harness);
    const int shortages[] = {ENOBUFS, ENOMEM};
    for (size_t i = 0; i < SB_COUNT_OF(shortages); i++) {
        next_failure = shortages[i];
        raw_expect_service(harness, fd);
        assert_int_equal(next_failure, 0);
    }
}

static void a_client_is_told_when_no_reply_will_come(void **state)
{
    int fd = raw_open(*state);
    next_failure = EIO;
    raw_request(fd, NBD_CMD_FLUSH, 0, 1, 0, 0);
    assert_int_equal(raw_expect_end(fd), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        HARNESS_TEST(a_reply_outlasts_a_shortage_of_memory),
        HARNESS_TEST(a_client_is_told_when_no_reply_will_come),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
