/* The names of the control socket. Files stand in for a store and a kernel device. */
#include "cmd/daemon/listener.h"

#include "cmd/control/link.h"
#include "support/host.h"

static struct sb_error error;

static void say_who(void *context, const struct call *call)
{
    control_send(call->fd, CONTROL_REPLY, SB_OK, context, strlen(context));
}

static struct listener *serve(const char *store)
{
    struct listener *listener;
    assert_succeeds(listener_new(&listener, say_who, (void *)store, &error), &error);
    assert_succeeds(listener_add(listener, store, CONTROL_STORE, &error), &error);
    assert_succeeds(listener_add(listener, "device", CONTROL_DEVICE, &error), &error);
    assert_succeeds(listener_start(listener, &error), &error);
    return listener;
}

static const char *who_answers(const char *path)
{
    static struct control_message reply;
    struct link link;
    assert_succeeds(link_find(&link, path, LINK_TO_DAEMON, &error), &error);
    if (!link.found)
        return "nobody";
    const struct link_request request = {.kind = CONTROL_STATUS};
    assert_succeeds(link_ask(&link, &request, &reply, &error), &error);
    return reply.payload;
}

static void stop(struct listener *listener)
{
    listener_stop(listener);
    listener_free(listener);
}

static void a_device_that_was_let_go_leads_to_its_next_daemon(void **state)
{
    (void)state;
    assert_succeeds(sb_crypto_init(&error), &error);
    assert_int_equal(host_run("touch first second device"), 0);
    struct listener *first = serve("first");
    assert_string_equal(who_answers("device"), "first");
    listener_withdraw(first, "device");
    assert_string_equal(who_answers("device"), "nobody");

    struct listener *second = serve("second");
    assert_string_equal(who_answers("device"), "second");
    assert_string_equal(who_answers("first"), "first");
    stop(first);
    stop(second);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        host_test(a_device_that_was_let_go_leads_to_its_next_daemon),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
