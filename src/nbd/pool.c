/*
 * Who gets a buffer. Each connection has a small allowance that it takes without queueing, so it
 * keeps moving whatever the others hold. Anything more is borrowed, in order of asking, from a
 * share that just fits the largest read: one that must go in one reply takes all its pieces at
 * once, since two that each held half would wait for ever.
 */
#include <assert.h>

#include "nbd/internal.h"

enum {
    SHARED = SB_NBD_MAX_PAYLOAD / SB_PIECE_BYTES,
    CLIENT_ALLOWANCE = 1,
    KERNEL_ALLOWANCE = 8, /* one of its largest requests */
    QUOTA = SB_WORKERS,   /* for one connection, unless a single read needs more */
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
    TAILQ_INIT(&pool->line);
    for (unsigned i = 0; i < SB_PIECES; i++) {
        pool->pieces[i].message.owner = SB_OF_PIECE;
        pool->pieces[i].message.data = server->buffers[i];
        STAILQ_INSERT_TAIL(&pool->free, &pool->pieces[i], link);
    }
    pool->free_count = SB_PIECES;
}

static void resume_line(struct sb_pool *pool)
{
    for (struct sb_connection *c = TAILQ_FIRST(&pool->line); c; c = TAILQ_NEXT(c, line_link))
        sb_connection_resume(c);
}

void sb_pool_leave_line(struct sb_connection *connection)
{
    struct sb_pool *pool = &connection->server->pool;
    if (!connection->in_line)
        return;
    TAILQ_REMOVE(&pool->line, connection, line_link);
    connection->in_line = false;
    resume_line(pool);
}

bool sb_pool_admit(struct sb_connection *connection, unsigned count)
{
    struct sb_pool *pool = &connection->server->pool;
    if (connection->pieces > 0 && connection->pieces + count > QUOTA)
        return false;

    unsigned loan = beyond_allowance(connection, connection->pieces + count) -
                    beyond_allowance(connection, connection->pieces);
    bool is_next = TAILQ_EMPTY(&pool->line) || TAILQ_FIRST(&pool->line) == connection;
    if (count <= pool->free_count && (loan == 0 || (is_next && pool->borrowed + loan <= SHARED))) {
        sb_pool_leave_line(connection);
        return true;
    }
    if (!connection->in_line) {
        TAILQ_INSERT_TAIL(&pool->line, connection, line_link);
        connection->in_line = true;
        sb_keeper_ring(connection->server);
    }
    return false;
}

bool sb_pool_starves(const struct sb_pool *pool)
{
    for (struct sb_connection *c = TAILQ_FIRST(&pool->line); c; c = TAILQ_NEXT(c, line_link)) {
        if (c->pieces == 0)
            return true;
    }
    return false;
}

struct sb_piece *sb_pool_take(struct sb_connection *connection)
{
    struct sb_pool *pool = &connection->server->pool;
    struct sb_piece *piece = STAILQ_FIRST(&pool->free);
    assert(piece);
    STAILQ_REMOVE_HEAD(&pool->free, link);
    pool->free_count--;
    pool->borrowed += beyond_allowance(connection, ++connection->pieces) > 0;
    return piece;
}

void sb_pool_give(struct sb_connection *connection, struct sb_piece *piece)
{
    struct sb_pool *pool = &connection->server->pool;
    STAILQ_INSERT_HEAD(&pool->free, piece, link); /* the next taker finds it in the cache */
    pool->free_count++;
    pool->borrowed -= beyond_allowance(connection, connection->pieces--) > 0;
    sb_connection_resume(connection);
    resume_line(pool);
}
