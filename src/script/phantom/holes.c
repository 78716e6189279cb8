/* What is saved from the phantom is nearly all zeros. Here those become holes in the file, so a
 * checkpoint takes no disk whichever library writes it. */
#include "phantom.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

enum { BLOCK = 64 << 10 };

static bool is_a_hole(int file, off_t offset, off_t length) {
    off_t data = lseek(file, offset, SEEK_DATA);
    return data < 0 ? errno == ENXIO : data >= offset + length;
}

/* Says whether it wrote everything. If not, the caller's plain write does the same or fails. */
static bool write_with_holes(int file, const char *data, size_t bytes, off_t offset) {
    off_t position = lseek(file, 0, SEEK_CUR);
    if (offset < 0 || position < 0 || fcntl(file, F_GETFL) & (O_APPEND | O_DIRECT)) return false;
    size_t done = 0;
    for (size_t end; done < bytes; done = end) {
        /* Blocks are the file's own, so that writing one leaves the next a hole. */
        end = done + BLOCK - (offset + done) % BLOCK;
        if (end > bytes) end = bytes;
        size_t start = done, length = end - done;
        if (is_zeros(data + start, length) && is_a_hole(file, offset + start, length)) {
            if (end < bytes) continue;
            /* The last byte gives the file its length. */
            start = bytes - 1, length = 1;
        }
        if (syscall(SYS_pwrite64, file, data + start, length, offset + start) != (long)length) break;
    }
    return lseek(file, position, SEEK_SET) == position && done >= bytes;
}

static bool has_a_hole(const char *data, size_t bytes) {
    for (size_t done = 0; done + BLOCK <= bytes; done += BLOCK)
        if (is_zeros(data + done, BLOCK)) return true;
    return false;
}

#define NEXT(name) ({ static __typeof__(name) *next; next ?: (next = dlsym(RTLD_NEXT, #name)); })

API ssize_t write(int file, const void *data, size_t bytes) {
    if (has_a_hole(data, bytes) && write_with_holes(file, data, bytes, lseek(file, 0, SEEK_CUR)))
        return lseek(file, bytes, SEEK_CUR) < 0 ? -1 : (ssize_t)bytes;
    return NEXT(write)(file, data, bytes);
}

API ssize_t pwrite(int file, const void *data, size_t bytes, off_t offset) {
    if (has_a_hole(data, bytes) && write_with_holes(file, data, bytes, offset)) return bytes;
    return NEXT(pwrite)(file, data, bytes, offset);
}
ALIAS(pwrite64, pwrite)

/* C++'s streams write their buffer and a large block together. */
API ssize_t writev(int file, const struct iovec *parts, int count) {
    if (count < 1 || !has_a_hole(parts[count - 1].iov_base, parts[count - 1].iov_len) || lseek(file, 0, SEEK_CUR) < 0)
        return NEXT(writev)(file, parts, count);
    size_t before = 0;
    for (int at = 0; at < count - 1; at++) before += parts[at].iov_len;
    ssize_t first = NEXT(writev)(file, parts, count - 1);
    if (first != (ssize_t)before) return first;
    ssize_t last = write(file, parts[count - 1].iov_base, parts[count - 1].iov_len);
    return last < 0 ? first ?: last : first + last;
}

API size_t fwrite(const void *data, size_t size, size_t count, FILE *stream) {
    size_t bytes = size * count;
    if (has_a_hole(data, bytes) && !fflush(stream)) {
        off_t offset = ftello(stream);
        if (write_with_holes(fileno(stream), data, bytes, offset))
            return fseeko(stream, offset + bytes, SEEK_SET) ? 0 : count;
    }
    return NEXT(fwrite)(data, size, count, stream);
}

/* NumPy reserves the disk for an array before it writes it. */
API int fallocate(int file, int mode, off_t offset, off_t bytes) {
    return mode == FALLOC_FL_KEEP_SIZE ? 0 : NEXT(fallocate)(file, mode, offset, bytes);
}
ALIAS(fallocate64, fallocate)
