#include "frontend/ublk/request.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>

#include "base/util.h"

enum {
    PIECE_BYTES = 128 << 10,
};

/* Every page is there from the start: under write-back, waiting for memory could be a deadlock. */
void *sb_ublk_buffer_new(void)
{
    void *buffer = mmap(NULL, PIECE_BYTES, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    if (buffer == MAP_FAILED)
        return NULL;
    madvise(buffer, PIECE_BYTES, MADV_DONTDUMP); /* it holds plaintext */
    return buffer;
}

void sb_ublk_buffer_free(void *buffer)
{
    if (buffer)
        munmap(buffer, PIECE_BYTES);
}

void sb_ublk_request_begin(struct sb_ublk_request *request, const struct ublksrv_io_desc *from)
{
    uint8_t operation = ublksrv_get_op(from);
    bool durable = (from->op_flags & UBLK_IO_F_FUA) || request->export->flush_every_write;
    request->operation = operation;
    request->needs_flush =
        operation == UBLK_IO_OP_FLUSH || (durable && operation != UBLK_IO_OP_READ);
    request->allocates =
        operation == UBLK_IO_OP_WRITE_ZEROES && (from->op_flags & UBLK_IO_F_NOUNMAP);
    request->offset = from->start_sector << UBLK_SECTOR_SHIFT;
    request->length = (uint64_t)from->nr_sectors << UBLK_SECTOR_SHIFT;
    request->done = 0;
    request->result = 0;
}

static int move_piece(const struct sb_ublk_request *request, void *buffer, size_t length,
                      bool may_wait)
{
    const struct sb_export *export = request->export;
    uint64_t offset = request->offset + request->done;
    off_t position = (off_t)(request->data_position + request->done);

    if (request->operation == UBLK_IO_OP_READ) {
        int rc = export->ops->read(export, buffer, length, offset);
        if (rc != 0)
            return rc;
        return pwrite(request->data_fd, buffer, length, position) == (ssize_t)length ? 0 : -EIO;
    }
    if (request->allocates)
        memset(buffer, 0, length);
    else if (pread(request->data_fd, buffer, length, position) != (ssize_t)length)
        return -EIO;
    return (may_wait ? export->ops->write : export->ops->try_write)(export, buffer, length, offset);
}

static int move_data(struct sb_ublk_request *request, void *buffer, bool may_wait)
{
    while (request->done < request->length) {
        /* With small sectors, a piece must not end inside a block: that would be sealed twice. */
        size_t room = PIECE_BYTES - (size_t)((request->offset + request->done) % SB_UBLK_BLOCK);
        size_t length = (size_t)SB_MIN(request->length - request->done, room);
        int rc = move_piece(request, buffer, length, may_wait);
        if (rc != 0)
            return rc;
        request->done += length;
    }
    return 0;
}

bool sb_ublk_request_run(struct sb_ublk_request *request, void *buffer, bool may_wait)
{
    const struct sb_export *export = request->export;
    switch (request->operation) {
    case UBLK_IO_OP_READ:
    case UBLK_IO_OP_WRITE:
        request->result = move_data(request, buffer, may_wait);
        return may_wait || request->result != -EAGAIN;
    case UBLK_IO_OP_DISCARD:
    case UBLK_IO_OP_WRITE_ZEROES:
        if (may_wait && request->allocates)
            request->result = move_data(request, buffer, true);
        else if (may_wait && request->length > 0)
            request->result = export->ops->zero(export, request->length, request->offset);
        return may_wait;
    case UBLK_IO_OP_FLUSH:
        return true;
    default:
        request->result = -EIO;
        return true;
    }
}

static void flushed(struct sb_flush *flush, int result)
{
    struct sb_ublk_request *request = SB_CONTAINER_OF(flush, struct sb_ublk_request, flush);
    request->result = result;
    request->answer(request);
}

void sb_ublk_request_finish(struct sb_ublk_request *request)
{
    if (request->needs_flush && request->result == 0) {
        request->flush.done = flushed;
        request->export->ops->flush(request->export, &request->flush);
    } else {
        request->answer(request);
    }
}

/* Other errors would mean something else to the block layer, such as "unsupported" or "retry". */
int32_t sb_ublk_request_outcome(const struct sb_ublk_request *request)
{
    if (request->result != 0)
        return request->result == -ENOSPC ? -ENOSPC : -EIO;
    return (int32_t)request->done;
}
