/* cuDNN's plans for convolutions. Usually there is one, which needs no workspace.
 *
 * From 9.8 cuDNN can plan for a card that is only described. When a trial asks for that, these
 * calls go on to the real library with a description in place of each handle. PyTorch then searches
 * the plans and allocates their workspaces as it would on a card. Executing one does nothing. */
#include "phantom.h"

#include <dlfcn.h>
#include <pthread.h>

/* Values of cudnnBackendAttributeType_t, cudnnBackendDescriptorType_t and the attributes' names. */
enum { INTEGER = 3, TEXT = 24, DESCRIPTOR = 15 };
enum { ENGINE = 2, HEURISTIC = 4, CARD = 38 };
enum {
    HEURISTIC_RESULTS = 202,
    HEURISTIC_CARD = 204,
    CONFIGURED_ENGINE = 300,
    PLAN_HANDLE = 400,
    PLAN_CARD = 407,
    GRAPH_HANDLE = 800,
    ENGINE_CARD = 1307,
    CARD_JSON = 2702,
};

static int (*create)(int kind, any *descriptor);
static int (*set)(any descriptor, int attribute, int type, int64_t count, const void *values);
static int (*get)(any descriptor, int attribute, int type, int64_t room, int64_t *count, any values);
static int (*finalize)(any descriptor), (*destroy)(any descriptor);
static any card;

static void write_description(char *text, size_t size) {
    struct chip it = chip();
    snprintf(text, size,
             "{\"deviceName\":\"Phantom GPU\",\"deviceVer\":%d,\"multiProcessorCount\":%d,"
             "\"maxThreadsPerSM\":%d,\"maxCtasPerSM\":%d,\"maxSharedMemoryPerBlockOptin\":%d,"
             "\"reservedSharedMemoryPerBlock\":%d,\"l2CacheSize\":%d,\"totalGlobalMem\":%zu,"
             "\"maxSharedMemoryPerBlock\":49152,\"oversizedSharedMemoryPerBlock\":0,\"warpSize\":32,"
             "\"maxRegistersPerSM\":65536,\"regsPerBlock\":65536,\"maxThreadsPerBlock\":1024,"
             "\"maxBlockSize\":[1024,1024,64],\"maxGridSize\":[2147483647,65535,65535],"
             "\"smClockRateKHz\":1700000,\"memClockRateKHz\":7500000,\"supportCoopLaunch\":1,"
             "\"pciDeviceId\":0,\"isTccDriver\":0,\"cudaDeviceId\":0,\"driverVer\":12080,"
             "\"memoryBusWidth\":384}",
             10 * it.version, it.processors, it.threads, it.blocks, it.shared_opt_in,
             it.shared_reserved, it.l2_cache, capacity());
}

static void describe_card(void) {
    any cudnn = dlopen("libcudnn.so.9", RTLD_LAZY | RTLD_NOLOAD);
    if (!cudnn) give_up("cuDNN's graph API");
    create = dlsym(cudnn, "cudnnBackendCreateDescriptor");
    set = dlsym(cudnn, "cudnnBackendSetAttribute");
    get = dlsym(cudnn, "cudnnBackendGetAttribute");
    finalize = dlsym(cudnn, "cudnnBackendFinalize");
    destroy = dlsym(cudnn, "cudnnBackendDestroyDescriptor");
    char text[1024];
    write_description(text, sizeof text);
    if (create(CARD, &card) || set(card, CARD_JSON, TEXT, strlen(text) + 1, text) || finalize(card))
        give_up("cuDNN's graph API");
}

static _Atomic bool are_wanted;

/* PyTorch keeps each thread's plans, so this holds for threads that have not yet convolved. */
API void autotune_use_cudnn_plans(void) { are_wanted = true; }

static bool cudnn_plans(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (are_wanted) pthread_once(&once, describe_card);
    return are_wanted;
}

API int cudnnBackendCreateDescriptor(int kind, any *descriptor) {
    if (!cudnn_plans()) {
        *descriptor = &card;
        return SUCCESS;
    }
    int status = create(kind, descriptor);
    if (status || (kind != ENGINE && kind != HEURISTIC)) return status;
    return set(*descriptor, kind == ENGINE ? ENGINE_CARD : HEURISTIC_CARD, DESCRIPTOR, 1, &card);
}

API int cudnnBackendSetAttribute(any descriptor, int attribute, int type, int64_t count, const void *values) {
    if (!cudnn_plans() || attribute == GRAPH_HANDLE) return SUCCESS;
    if (attribute == PLAN_HANDLE) return set(descriptor, PLAN_CARD, DESCRIPTOR, 1, &card);
    return set(descriptor, attribute, type, count, values);
}

API int cudnnBackendGetAttribute(any descriptor, int attribute, int type, int64_t room, int64_t *count,
                                 any values) {
    if (cudnn_plans()) return get(descriptor, attribute, type, room, count, values);
    /* The one plan has an engine, no notes or knobs, and zero for its index and its workspace. */
    if (count) *count = type == INTEGER || attribute == HEURISTIC_RESULTS || attribute == CONFIGURED_ENGINE;
    if (type == INTEGER && room) *(int64_t *)values = 0;
    return SUCCESS;
}

API int cudnnBackendFinalize(any descriptor) { return cudnn_plans() ? finalize(descriptor) : SUCCESS; }

API int cudnnBackendDestroyDescriptor(any descriptor) { return descriptor == &card ? SUCCESS : destroy(descriptor); }

/* `cudnn.benchmark` times its plans on this stream. */
API int cudnnGetStream(any handle, any *stream) {
    *stream = NULL;
    return SUCCESS;
}
