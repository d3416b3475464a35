/* NVIDIA's libraries, reduced to a card that has memory and computes nothing.
 *
 * ONNX Runtime's real CUDA provider loads against this. It places nodes, allocates, copies and
 * fails as it would on a GPU. Whatever it imports that is not written here just returns success.
 */
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "driver_types.h"

/* A file that the test maps too. `Card` in __init__.py lists the same fields. */
static struct {
    int64_t capacity;
    /* The most that one process has held. */
    int64_t peak;
    int64_t launches;
    /* Those that a GPU would refuse, for the size of their grid. */
    int64_t bad_launches;
    /* If not 0, the next launch fails with this code, and so does all that its process does later. */
    int64_t next_fault;
    /* If not 0, none of ONNX Runtime's own kernels was compiled for this card. cuDNN still runs. */
    int64_t lacks_kernels;
    /* If not 0, cuDNN refuses to plan a convolution with a tensor of so many channels. */
    int64_t refused_channels;
    /* What cuInit returns. */
    int64_t driver_status;
} *card;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int64_t held;
static cudaError_t lasting_fault;
static __thread cudaError_t last_error;

__attribute__((constructor)) static void map_card(void) {
    int file = open(getenv("FAKE_GPU_CARD"), O_RDWR);
    card = mmap(NULL, sizeof *card, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
}

static int new_handle(void **handle) {
    *handle = calloc(1, 128);
    return 0;
}

/* The device. */

int cuInit(unsigned flags) { return card->driver_status; }
int cudaGetDeviceCount(int *count) { *count = 1; return 0; }
int cuDeviceGetCount(int *count) { *count = 1; return 0; }
int cudaGetDevice(int *device) { *device = 0; return 0; }
int cudaRuntimeGetVersion(int *version) { *version = 13000; return 0; }
int cudaDriverGetVersion(int *version) { *version = 13000; return 0; }

static const struct cudaDeviceProp PROPERTIES = {
    .name = "Fake GPU",
    .major = 9,
    .warpSize = 32,
    .multiProcessorCount = 100,
    .maxThreadsPerBlock = 1024,
    .maxThreadsPerMultiProcessor = 2048,
    .maxThreadsDim = {1024, 1024, 64},
    .maxGridSize = {INT32_MAX, 65535, 65535},
    .regsPerBlock = 1 << 16,
    .sharedMemPerBlock = 48 << 10,
    .sharedMemPerBlockOptin = 227 << 10,
    .sharedMemPerMultiprocessor = 228 << 10,
};

int cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device) {
    *properties = PROPERTIES;
    properties->totalGlobalMem = card->capacity;
    return 0;
}

int cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int device) {
    switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor: *value = PROPERTIES.major; break;
    case cudaDevAttrComputeCapabilityMinor: *value = PROPERTIES.minor; break;
    case cudaDevAttrWarpSize: *value = PROPERTIES.warpSize; break;
    case cudaDevAttrMultiProcessorCount: *value = PROPERTIES.multiProcessorCount; break;
    case cudaDevAttrMaxThreadsPerBlock: *value = PROPERTIES.maxThreadsPerBlock; break;
    case cudaDevAttrMaxThreadsPerMultiProcessor: *value = PROPERTIES.maxThreadsPerMultiProcessor; break;
    case cudaDevAttrMaxSharedMemoryPerBlock: *value = PROPERTIES.sharedMemPerBlock; break;
    case cudaDevAttrMaxGridDimX: *value = PROPERTIES.maxGridSize[0]; break;
    case cudaDevAttrMaxGridDimY: *value = PROPERTIES.maxGridSize[1]; break;
    case cudaDevAttrMaxGridDimZ: *value = PROPERTIES.maxGridSize[2]; break;
    default: *value = 1;
    }
    return 0;
}

/* Errors. */

cudaError_t cudaPeekAtLastError(void) { return lasting_fault ? lasting_fault : last_error; }

cudaError_t cudaGetLastError(void) {
    cudaError_t error = cudaPeekAtLastError();
    last_error = cudaSuccess;
    return error;
}

const char *cudaGetErrorName(cudaError_t error) {
    if (error == cudaErrorNoKernelImageForDevice) return "cudaErrorNoKernelImageForDevice";
    return error == cudaErrorMemoryAllocation ? "cudaErrorMemoryAllocation" : "cudaErrorLaunchFailure";
}

const char *cudaGetErrorString(cudaError_t error) {
    if (error == cudaErrorNoKernelImageForDevice) return "no kernel image is available for execution on the device";
    return error == cudaErrorMemoryAllocation ? "out of memory" : "unspecified launch failure";
}

/* Memory. It is the host's, and a page before each block holds the block's size. */

enum { PAGE = 4096 };

cudaError_t cudaMalloc(void **block, size_t size) {
    pthread_mutex_lock(&lock);
    int fits = held + (int64_t)size <= card->capacity;
    held += fits ? size : 0;
    card->peak = held > card->peak ? held : card->peak;
    pthread_mutex_unlock(&lock);
    if (!fits) {
        *block = NULL;
        return last_error = cudaErrorMemoryAllocation;
    }
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    char *start = mmap(NULL, PAGE + size, PROT_READ | PROT_WRITE, flags, -1, 0);
    *(size_t *)start = size;
    *block = start + PAGE;
    return cudaSuccess;
}

int cudaFree(void *block) {
    if (block) {
        char *start = (char *)block - PAGE;
        size_t size = *(size_t *)start;
        munmap(start, PAGE + size);
        pthread_mutex_lock(&lock);
        held -= size;
        pthread_mutex_unlock(&lock);
    }
    return 0;
}

int cudaMemGetInfo(size_t *available, size_t *total) {
    *total = card->capacity;
    *available = card->capacity - held;
    return 0;
}

int cudaMallocHost(void **block, size_t size) { return posix_memalign(block, 256, size); }
int cudaHostAlloc(void **block, size_t size, unsigned flags) { return cudaMallocHost(block, size); }
int cudaFreeHost(void *block) { free(block); return 0; }

/* The twin works out every large result, so only what may be a shape or an index is copied. */
int cudaMemcpy(void *to, const void *from, size_t size, int direction) {
    if (size <= 64 << 10) memmove(to, from, size);
    return 0;
}

int cudaMemcpyAsync(void *to, const void *from, size_t size, int direction, void *stream) {
    return cudaMemcpy(to, from, size, direction);
}

/* Streams and kernels. */

int cudaStreamCreate(void **stream) { return new_handle(stream); }
int cudaStreamCreateWithFlags(void **stream, unsigned flags) { return new_handle(stream); }
int cudaEventCreate(void **event) { return new_handle(event); }
int cudaEventCreateWithFlags(void **event, unsigned flags) { return new_handle(event); }
int cudaStreamIsCapturing(void *stream, int *status) { *status = 0; return 0; }
int cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks) { *blocks = 2; return 0; }
void *__cudaRegisterFatBinary(void *binary) { return calloc(1, sizeof(void *)); }
int __cudaGetKernel(const void **kernel, const void *function) { *kernel = function; return 0; }

static __thread struct { dim3 grid, block; size_t shared; void *stream; } configuration;

int __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, void *stream) {
    configuration = (__typeof__(configuration)){grid, block, shared, stream};
    return 0;
}

int __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared, void **stream) {
    *grid = configuration.grid;
    *block = configuration.block;
    *shared = configuration.shared;
    *stream = configuration.stream;
    return 0;
}

cudaError_t cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block) {
    __atomic_add_fetch(&card->launches, 1, __ATOMIC_RELAXED);
    if (card->lacks_kernels) return last_error = cudaErrorNoKernelImageForDevice;
    if (card->next_fault) lasting_fault = __atomic_exchange_n(&card->next_fault, 0, __ATOMIC_RELAXED);
    const int *most = PROPERTIES.maxGridSize;
    int is_empty = !grid.x || !grid.y || !grid.z;
    int is_too_large = grid.x > (unsigned)most[0] || grid.y > (unsigned)most[1] || grid.z > (unsigned)most[2];
    if (is_empty || is_too_large || block.x * block.y * block.z > (unsigned)PROPERTIES.maxThreadsPerBlock) {
        __atomic_add_fetch(&card->bad_launches, 1, __ATOMIC_RELAXED);
        return last_error = cudaErrorInvalidConfiguration;
    }
    return lasting_fault;
}

cudaError_t __cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block) {
    return cudaLaunchKernel(kernel, grid, block);
}

/* cuBLAS. */

int cublasCreate_v2(void **handle) { return new_handle(handle); }
int cublasLtCreate(void **handle) { return new_handle(handle); }
int cublasSetMathMode(int *handle, int mode) { *handle = mode; return 0; }
int cublasGetMathMode(int *handle, int *mode) { *mode = *handle; return 0; }

/* cuDNN. It offers one engine for everything, which needs no workspace. */

enum { TYPE_INT64 = 3, TYPE_KNOB = 23 };
enum { HEURISTIC_RESULTS = 202, CONFIGURATION_ENGINE = 300, ENGINE_COUNT = 802, TENSOR_DIMENSIONS = 902 };
enum { NOT_SUPPORTED = 3000 };

size_t cudnnGetVersion(void) { return 91400; }
const char *cudnnGetErrorString(int status) {
    return status == NOT_SUPPORTED ? "CUDNN_STATUS_NOT_SUPPORTED" : "CUDNN_STATUS_EXECUTION_FAILED";
}
void cudnnGetLastErrorString(char *text, size_t size) { memset(text, 0, size); }
int cudnnSetStream(void **handle, void *stream) { *handle = stream; return 0; }
int cudnnGetStream(void **handle, void **stream) { *stream = *handle; return 0; }
int cudnnBackendCreateDescriptor(int type, void **descriptor) { return new_handle(descriptor); }

int cudnnBackendSetAttribute(void *descriptor, int name, int type, int64_t count, const int64_t *values) {
    int is_refused = name == TENSOR_DIMENSIONS && count > 1 && values[1] == card->refused_channels;
    return is_refused ? NOT_SUPPORTED : 0;
}

int cudnnBackendGetAttribute(void *descriptor, int name, int type, int64_t room, int64_t *count, void *values) {
    if (count) *count = type == TYPE_INT64 || type == TYPE_KNOB || name == HEURISTIC_RESULTS || name == CONFIGURATION_ENGINE;
    if (values && type == TYPE_KNOB) *(int *)values = 0;
    if (values && room && type == TYPE_INT64) *(int64_t *)values = name == ENGINE_COUNT;
    return 0;
}

typedef struct { int type, rank, sizes[8], strides[8]; } Tensor;

int cudnnSetTensorNdDescriptor(Tensor *tensor, int type, int rank, const int *sizes, const int *strides) {
    tensor->type = type;
    tensor->rank = rank;
    memcpy(tensor->sizes, sizes, rank * sizeof(int));
    memcpy(tensor->strides, strides, rank * sizeof(int));
    return 0;
}

int cudnnGetTensorNdDescriptor(Tensor *tensor, int room, int *type, int *rank, int *sizes, int *strides) {
    int count = room < tensor->rank ? room : tensor->rank;
    *type = tensor->type;
    *rank = tensor->rank;
    memcpy(sizes, tensor->sizes, count * sizeof(int));
    memcpy(strides, tensor->strides, count * sizeof(int));
    return 0;
}

int cudnnGetReductionIndicesSize(void *handle, void *reduction, void *in, void *out, size_t *size) {
    *size = 0;
    return 0;
}

int cudnnGetReductionWorkspaceSize(void *handle, void *reduction, void *in, void *out, size_t *size) {
    *size = 0;
    return 0;
}

int cudnnGetConvolutionForwardWorkspaceSize(void *handle, void *x, void *w, void *convolution, void *y, int algorithm, size_t *size) {
    *size = 0;
    return 0;
}

int cudnnGetConvolutionForwardAlgorithm_v7(void *handle, void *x, void *w, void *convolution, void *y, int room, int *count, void *results) {
    enum { RESULT_BYTES = 48 };
    *count = 1;
    memset(results, 0, RESULT_BYTES);
    return 0;
}
