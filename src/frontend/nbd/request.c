/* From a request's pieces to its reply. */
#include <sys/socket.h>

#include "base/util.h"
#include "frontend/nbd/private.h"

static const struct sb_terms *terms_of(const struct sb_connection *connection)
{
    return &connection->handshake.terms;
}

static bool replies_in_one(const struct sb_command *command, const struct sb_terms *terms)
{
    if (command->type != NBD_CMD_READ)
        return command->type == NBD_CMD_BLOCK_STATUS;
    return !terms->structured || (command->flags & NBD_CMD_FLAG_DF) ||
           command->length <= SB_PIECE_BYTES;
}

struct sb_request *sb_request_new(struct sb_connection *connection,
                                  const struct sb_command *command)
{
    struct sb_request *request = connection->free_requests;
    if (!request)
        return NULL;
    connection->free_requests = request->next;
    connection->requests++;

    *request = (struct sb_request){
        .connection = connection,
        .command = *command,
        .error = sb_command_check(command, terms_of(connection)),
        .holds = 1,
        .delivery = replies_in_one(command, terms_of(connection)) ? SB_KEPT : SB_CHUNKED,
        .message.owner = SB_OF_REQUEST,
    };
    STAILQ_INIT(&request->kept);
    return request;
}

static void free_request(struct sb_request *request)
{
    struct sb_connection *connection = request->connection;
    request->next = connection->free_requests;
    connection->free_requests = request;
    connection->requests--;
    sb_connection_resume(connection);
}

void sb_retire_message(struct sb_connection *connection)
{
    struct sb_message *message = STAILQ_FIRST(&connection->output.queue);
    STAILQ_REMOVE_HEAD(&connection->output.queue, link);
    switch (message->owner) {
    case SB_OF_HANDSHAKE:
        sb_connection_resume(connection);
        break;
    case SB_OF_REQUEST:
        free_request(SB_CONTAINER_OF(message, struct sb_request, message));
        break;
    case SB_OF_PIECE:
        sb_pool_give(connection, SB_CONTAINER_OF(message, struct sb_piece, message));
        break;
    }
}

struct sb_piece *sb_request_cut(struct sb_request *request, uint32_t start, uint32_t length)
{
    struct sb_piece *piece = sb_pool_take(request->connection);
    piece->request = request;
    piece->command = request->command;
    piece->command.offset += start;
    piece->command.length = length;
    piece->message.head.length = 0;
    request->holds++;
    if (request->delivery == SB_KEPT)
        STAILQ_INSERT_TAIL(&request->kept, &piece->message, link);
    return piece;
}

/* Once a reply has promised data, the protocol leaves only one way to report an error. */
static void end_begun_reply(struct sb_request *request)
{
    struct sb_connection *connection = request->connection;
    if (request->error != 0) {
        shutdown(connection->fd, SHUT_RDWR);
        connection->output.broken = connection->input.closing = true;
    }
    free_request(request);
}

void sb_request_answer(struct sb_request *request)
{
    struct sb_connection *connection = request->connection;
    if (request->reply_begun) {
        end_begun_reply(request);
        return;
    }
    while (request->error != 0 && !STAILQ_EMPTY(&request->kept)) {
        struct sb_message *message = STAILQ_FIRST(&request->kept);
        STAILQ_REMOVE_HEAD(&request->kept, link);
        sb_pool_give(connection, SB_CONTAINER_OF(message, struct sb_piece, message));
    }
    size_t length = 0;
    for (struct sb_message *m = STAILQ_FIRST(&request->kept); m; m = STAILQ_NEXT(m, link))
        length += m->data_length;

    sb_encode_reply(&request->message.head, &request->command, terms_of(connection)->structured,
                    request->error, length);
    STAILQ_INSERT_TAIL(&connection->output.queue, &request->message, link);
    STAILQ_CONCAT(&connection->output.queue, &request->kept);
}

void sb_request_release(struct sb_request *request)
{
    struct sb_connection *connection = request->connection;
    if (--request->holds > 0)
        return;
    if (request->error != 0 ||
        !sb_command_needs_flush(&request->command, terms_of(connection)->export)) {
        sb_request_answer(request);
        return;
    }
    if (!connection->unflushed)
        connection->flush_delay = 0;
    request->next = connection->unflushed;
    connection->unflushed = request;
}

size_t sb_piece_weight(const struct sb_piece *piece)
{
    return SB_MIN(SB_MAX(piece->command.length, SB_NBD_BLOCK), SB_PIECE_BYTES);
}

static void make_runnable(struct sb_piece *piece)
{
    struct sb_connection *connection = piece->request->connection;
    STAILQ_INSERT_TAIL(&connection->runnable, piece, link);
    connection->runnable_weight += sb_piece_weight(piece);
}

void sb_piece_submit(struct sb_piece *piece)
{
    struct sb_connection *connection = piece->request->connection;
    struct sb_scheduler *scheduler = &connection->server->scheduler;
    if (sb_command_is_change(&piece->command)) {
        connection->changes++;
        if (scheduler->changing == SB_MAX_CHANGING) {
            STAILQ_INSERT_TAIL(&scheduler->changes, piece, link);
            return;
        }
        scheduler->changing++;
    }
    make_runnable(piece);
}

static void end_change(struct sb_connection *connection)
{
    struct sb_scheduler *scheduler = &connection->server->scheduler;
    struct sb_piece *next = STAILQ_FIRST(&scheduler->changes);
    connection->changes--;
    if (!next) {
        scheduler->changing--;
        return;
    }
    STAILQ_REMOVE_HEAD(&scheduler->changes, link);
    make_runnable(next);
    sb_reschedule(next->request->connection);
}

/* For a piece whose data goes out by itself. */
static void send_piece(struct sb_piece *piece)
{
    struct sb_request *request = piece->request;
    if (request->delivery == SB_CHUNKED) {
        sb_encode_chunk(&piece->message.head, &piece->command);
    } else if (!request->reply_begun) {
        sb_encode_reply(&piece->message.head, &request->command,
                        terms_of(request->connection)->structured, 0, request->command.length);
        request->reply_begun = true;
    }
    STAILQ_INSERT_TAIL(&request->connection->output.queue, &piece->message, link);
}

void sb_piece_finish(struct sb_piece *piece, uint32_t error)
{
    struct sb_request *request = piece->request;
    if (request->error == 0)
        request->error = error;
    if (sb_command_is_change(&piece->command))
        end_change(request->connection);

    if (request->delivery != SB_KEPT) {
        if (request->command.type == NBD_CMD_READ && request->error == 0 &&
            request->delivery != SB_FIRST_PASS)
            send_piece(piece);
        else
            sb_pool_give(request->connection, piece);
    }
    sb_request_release(request);
}
