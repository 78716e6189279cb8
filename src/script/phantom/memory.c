/* Device memory is address space: it costs host RAM only where something writes to it. Addresses
 * descend, as Linux hands them out, and are never reused, so PyTorch's allocator breaks its ties
 * the same way in every run. */
#include "phantom.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PINNED_HOST = -1, MANAGED = -2, ALIGNMENT = 2 << 20 };
enum { ANONYMOUS = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE };

struct block {
    char *start;
    size_t bytes;
    int device;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char *arena, *arena_end, *lowest_used;
static struct block *blocks;
static size_t block_count, taken[MAX_DEVICES];

static size_t aligned(size_t bytes) { return (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT; }

static void reserve_arena(void) {
    for (size_t bytes = (size_t)1 << 44; bytes >> 30; bytes /= 2) {
        char *start = mmap(NULL, bytes, PROT_NONE, ANONYMOUS, -1, 0);
        if (start == MAP_FAILED) continue;
        arena = (char *)aligned((size_t)start);
        arena_end = lowest_used = arena + bytes - ALIGNMENT;
        return;
    }
}

static char *map_addresses(size_t bytes) {
    if (!arena) reserve_arena();
    bytes = aligned(bytes);
    char *start = lowest_used - bytes;
    if (bytes > (size_t)(lowest_used - arena) || mprotect(start, bytes, PROT_READ | PROT_WRITE))
        give_up("with so little address space (see `ulimit -v` and vm.overcommit_memory)");
    /* The first two flags also tell these pages from host RAM in /proc/PID/smaps. */
    madvise(start, bytes, MADV_DONTFORK);
    madvise(start, bytes, MADV_DONTDUMP);
    madvise(start, bytes, MADV_NOHUGEPAGE);
    return lowest_used = start;
}

static void unmap_addresses(char *start, size_t bytes) {
    mmap(start, aligned(bytes), PROT_NONE, ANONYMOUS | MAP_FIXED, -1, 0);
}

static bool on_device(const char *address) { return address >= arena && address < arena_end; }

/* The size of the request that was granted past the soft limit, after which there is none. */
API size_t autotune_overdraft;

/* PyTorch answers a refusal by releasing its cache and asking again. A second would be its OOM. */
static bool passes_soft_limit(int device, size_t bytes) {
    static size_t refused;
    size_t limit = setting("AUTOTUNE_PHANTOM_SOFT_BYTES", 0);
    bool is_over = limit && !autotune_overdraft && taken[device] + bytes > limit;
    if (is_over && refused == bytes) autotune_overdraft = bytes;
    refused = is_over ? bytes : 0;
    return !is_over || autotune_overdraft;
}

static size_t room(int device) { return taken[device] < capacity() ? capacity() - taken[device] : 0; }

static bool claim(int device, size_t bytes) {
    if (!passes_soft_limit(device, bytes) || (!autotune_overdraft && bytes > room(device))) return false;
    taken[device] += bytes;
    return true;
}

static void *remember(char *start, size_t bytes, int device) {
    blocks = realloc(blocks, (block_count + 1) * sizeof *blocks);
    if (!blocks) give_up("with so little host RAM");
    blocks[block_count++] = (struct block){start, bytes, device};
    return start;
}

static struct block *block_at(const char *address) {
    for (struct block *block = blocks; block < blocks + block_count; block++)
        if (address >= block->start && address < block->start + block->bytes) return block;
    return NULL;
}

API int cudaMalloc(void **address, size_t bytes) {
    int device = current_device();
    pthread_mutex_lock(&lock);
    bool granted = claim(device, bytes);
    *address = granted && bytes ? remember(map_addresses(bytes), bytes, device) : NULL;
    pthread_mutex_unlock(&lock);
    return granted ? SUCCESS : fail(OUT_OF_MEMORY);
}

API int cudaHostAlloc(void **address, size_t bytes) {
    if (posix_memalign(address, sysconf(_SC_PAGESIZE), bytes + !bytes))
        give_up("with so little host RAM");
    pthread_mutex_lock(&lock);
    remember(*address, bytes + !bytes, PINNED_HOST);
    pthread_mutex_unlock(&lock);
    return SUCCESS;
}
ALIAS(cudaMallocHost, cudaHostAlloc)

/* The driver makes all pinned pages resident at once. Here those that nothing touched take no RAM. */
API size_t autotune_untouched_pinned_bytes(void) {
    size_t page = sysconf(_SC_PAGESIZE), untouched = 0;
    pthread_mutex_lock(&lock);
    for (struct block *block = blocks; block < blocks + block_count; block++) {
        size_t pages = block->device == PINNED_HOST ? block->bytes / page : 0;
        unsigned char *resident = pages ? malloc(pages) : NULL;
        if (resident && !mincore(block->start, pages * page, resident))
            while (pages--) untouched += !(resident[pages] & 1);
        free(resident);
    }
    pthread_mutex_unlock(&lock);
    return untouched * page;
}

/* The driver moves these pages to the host when the card is full, so they claim none of it. */
API int cudaMallocManaged(void **address, size_t bytes) {
    pthread_mutex_lock(&lock);
    *address = remember(map_addresses(bytes + !bytes), bytes + !bytes, MANAGED);
    pthread_mutex_unlock(&lock);
    return SUCCESS;
}

API int cudaFree(void *address) {
    pthread_mutex_lock(&lock);
    struct block *block = block_at(address);
    if (block) {
        if (block->device == PINNED_HOST) {
            free(block->start);
        } else {
            if (block->device != MANAGED) taken[block->device] -= block->bytes;
            unmap_addresses(block->start, block->bytes);
        }
        *block = blocks[--block_count];
    }
    pthread_mutex_unlock(&lock);
    return SUCCESS;
}
ALIAS(cudaFreeHost, cudaFree)

API int cudaMemGetInfo(size_t *free_bytes, size_t *total_bytes) {
    /* PyTorch's allocator asks too, to set its cap and to word an OOM. */
    Dl_info caller;
    if (!dladdr(__builtin_return_address(0), &caller) || !strstr(caller.dli_fname, "libc10_cuda"))
        note_size_was_asked();
    *total_bytes = capacity();
    *free_bytes = room(current_device());
    return SUCCESS;
}

/* The start of cudaPointerAttributes. */
struct pointer {
    enum { UNREGISTERED, HOST, DEVICE } type;
    int device;
    void *on_device, *on_host;
};

API int cudaPointerGetAttributes(struct pointer *pointer, void *address) {
    pthread_mutex_lock(&lock);
    const struct block *block = block_at(address);
    int device = block && block->device >= 0 ? block->device : current_device();
    if (on_device(address))
        *pointer = (struct pointer){DEVICE, device, address, NULL};
    else
        *pointer = (struct pointer){block ? HOST : UNREGISTERED, 0, address, address};
    pthread_mutex_unlock(&lock);
    return SUCCESS;
}

/* Expandable segments reserve addresses once, and then claim memory for them in pieces. */

API int cuMemAddressReserve(void **address, size_t bytes) {
    pthread_mutex_lock(&lock);
    *address = map_addresses(bytes);
    pthread_mutex_unlock(&lock);
    return SUCCESS;
}

API int cuMemAddressFree(void *address, size_t bytes) {
    unmap_addresses(address, bytes);
    return SUCCESS;
}

API int cuMemGetAllocationGranularity(size_t *bytes) {
    *bytes = ALIGNMENT;
    return SUCCESS;
}

/* The start of CUmemAllocationProp. */
struct request {
    int type, handle_types, location_type, device;
};

/* A piece's handle holds its size and its device. */
API int cuMemCreate(uint64_t *piece, size_t bytes, const struct request *request) {
    pthread_mutex_lock(&lock);
    bool granted = claim(request->device, bytes);
    pthread_mutex_unlock(&lock);
    *piece = bytes * MAX_DEVICES + request->device;
    return granted ? SUCCESS : OUT_OF_MEMORY;
}

API int cuMemRelease(uint64_t piece) {
    pthread_mutex_lock(&lock);
    taken[piece % MAX_DEVICES] -= piece / MAX_DEVICES;
    pthread_mutex_unlock(&lock);
    return SUCCESS;
}

bool is_zeros(const char *start, size_t bytes) {
    return !bytes || (!*start && !memcmp(start, start + 1, bytes - 1));
}

static __thread bool drops_copies;

/* For a copy whose target the probe fills or blanks itself. Touching its pages would be slow. */
API void autotune_drop_copies(bool drops) { drops_copies = drops; }

/* Small copies keep their values where the probe asks for that, since it computes with them. */
void copy_values(void *to, const void *from, size_t bytes) {
    if (drops_copies || bytes > setting("AUTOTUNE_PHANTOM_VALUE_BYTES", 0)) return;
    /* A sharded model is many small copies of zeros, which must not come to take host RAM. */
    if (!is_zeros(from, bytes) || !is_zeros(to, bytes)) memmove(to, from, bytes);
}

static __thread unsigned copies_back;

/* Tells the probe whether code that it did not watch has read a value. */
API int autotune_copies_back(void) { return copies_back & 0x7fffffff; }

static bool drops_copies_within;

/* For a backward pass, which runs on other threads and makes no values. Gives the old setting. */
API int autotune_drop_copies_within_the_card(bool drops) {
    return __atomic_exchange_n(&drops_copies_within, drops, __ATOMIC_RELAXED);
}

/* Reading back gives zeros: no kernel ran, so the memory holds what an earlier tensor left. */
API int cudaMemcpy(void *to, const void *from, size_t bytes) {
    if (drops_copies_within && on_device(to) && on_device(from)) return SUCCESS;
    if (on_device(to)) copy_values(to, from, bytes);
    else if (on_device(from)) copies_back++, memset(to, 0, bytes);
    else memmove(to, from, bytes);
    return SUCCESS;
}
ALIAS(cudaMemcpyAsync, cudaMemcpy)

API int cudaMemcpyPeerAsync(void *to, int to_device, const void *from, int from_device, size_t bytes) {
    return cudaMemcpy(to, from, bytes);
}
