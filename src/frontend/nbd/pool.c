/*
 * Who gets a buffer. Every connection has an allowance that is kept for it alone, so none ever
 * waits for another. Anything more is borrowed from a common share if that has it to spare, and is
 * otherwise done without.
 */
#include <assert.h>

#include "frontend/nbd/private.h"

enum {
    CLIENT_ALLOWANCE = 1,
    KERNEL_ALLOWANCE = 8, /* one of its largest requests */
    SHARED = SB_PIECES - SB_MAX_CONNECTIONS * CLIENT_ALLOWANCE - SB_MAX_EXPORTS * KERNEL_ALLOWANCE,
    QUOTA = 32, /* for one connection's reads, unless a single one needs more */
};

static unsigned beyond_allowance(const struct sb_connection *connection, unsigned pieces)
{
    unsigned allowance = connection->kernel ? KERNEL_ALLOWANCE : CLIENT_ALLOWANCE;
    return pieces > allowance ? pieces - allowance : 0;
}

void sb_pool_init(struct sb_server *server)
{
    struct sb_pool *pool = &server->pool;
    STAILQ_INIT(&pool->free);
    for (unsigned i = 0; i < SB_PIECES; i++) {
        pool->pieces[i].message.owner = SB_OF_PIECE;
        pool->pieces[i].message.data = server->buffers[i];
        STAILQ_INSERT_TAIL(&pool->free, &pool->pieces[i], link);
    }
}

bool sb_pool_admits(const struct sb_connection *connection, unsigned count)
{
    unsigned held = connection->pieces;
    unsigned loan = beyond_allowance(connection, held + count) - beyond_allowance(connection, held);
    unsigned spare = SHARED - connection->server->pool.borrowed;
    /* Changes do not count, or a read would be stuck in the socket behind those that wait. */
    unsigned reading = held - connection->changes;
    if (reading > 0 && reading + count > QUOTA)
        return false;
    /* One that holds more than is left takes no more, so busy connections come to equal shares. */
    return loan == 0 || (loan <= spare && held <= spare);
}

struct sb_piece *sb_pool_take(struct sb_connection *connection)
{
    struct sb_pool *pool = &connection->server->pool;
    struct sb_piece *piece = STAILQ_FIRST(&pool->free);
    assert(piece);
    STAILQ_REMOVE_HEAD(&pool->free, link);
    pool->borrowed += beyond_allowance(connection, ++connection->pieces) > 0;
    return piece;
}

void sb_pool_give(struct sb_connection *connection, struct sb_piece *piece)
{
    struct sb_pool *pool = &connection->server->pool;
    STAILQ_INSERT_HEAD(&pool->free, piece, link); /* the next taker finds it in the cache */
    pool->borrowed -= beyond_allowance(connection, connection->pieces--) > 0;
    sb_connection_resume(connection);
}
