// Enough of the CUDA driver, cuBLAS and cuRAND, over the emulator, for the CUDA build of the host to
// run with this in LD_PRELOAD. It is compiled against the toolkit's headers. Any other call reaches
// the toolkit's stub driver, and fails.
//
// A buffer starts as NaN, ends at a guard page, and is unmapped when it is freed. Work must be on
// the one stream, from a thread that has the context. At exit it says what it was asked to do.

#define _GNU_SOURCE
#include <cublas_v2.h>
#include <cuda.h>
#include <curand.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "emulator.h"

#define MEMORY ((size_t)8 << 30)
#define CONTEXT ((CUcontext)0xc0)
#define STREAM ((CUstream)0x50)
#define POOL ((CUmemoryPool)0x90)

static _Thread_local CUcontext current;
static CUstream blas_stream;
static size_t used;
static unsigned long launches, uploads, downloads;

static void report(void) {
  fprintf(stderr, "emulated: %lu launches, %lu uploads, %lu downloads\n", launches, uploads,
          downloads);
}

static void require(bool condition, const char *what) {
  if (condition) return;
  fprintf(stderr, "emulated driver: %s\n", what);
  abort();
}

static void check_stream(CUstream stream) {
  require(current == CONTEXT, "this thread has no context");
  require(stream == STREAM, "work on another stream");
}

#define SUCCEEDS(effect) { effect; return 0; }

CUresult cuInit(unsigned flags) SUCCEEDS(static bool is_on; if (!is_on) atexit(report); is_on = true)
CUresult cuDeviceGetCount(int *count) SUCCEEDS(*count = 1)
CUresult cuDeviceGet(CUdevice *device, int ordinal) SUCCEEDS(*device = ordinal)
CUresult cuDeviceGetName(char *name, int len, CUdevice d) SUCCEEDS(snprintf(name, len, "emulated"))
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice d) SUCCEEDS(*context = CONTEXT)
CUresult cuDevicePrimaryCtxRelease(CUdevice device) SUCCEEDS()
CUresult cuCtxGetCurrent(CUcontext *context) SUCCEEDS(*context = current)
CUresult cuCtxSetCurrent(CUcontext context) SUCCEEDS(current = context)
CUresult cuCtxSynchronize(void) SUCCEEDS()
CUresult cuStreamCreate(CUstream *stream, unsigned flags) SUCCEEDS(*stream = STREAM)
CUresult cuStreamSynchronize(CUstream stream) SUCCEEDS(check_stream(stream))
CUresult cuStreamDestroy(CUstream stream) SUCCEEDS()
CUresult cuDeviceGetDefaultMemPool(CUmemoryPool *pool, CUdevice d) SUCCEEDS(*pool = POOL)
CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute a, void *value) SUCCEEDS()
CUresult cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute a, void *value)
    SUCCEEDS(*(uint64_t *)value = used)
CUresult cuMemGetInfo(size_t *free, size_t *total) SUCCEEDS(*free = MEMORY - used; *total = MEMORY)

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: SUCCEEDS(*value = 9)
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: SUCCEEDS(*value = 0)
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED: SUCCEEDS(*value = 1)
    default: return CUDA_ERROR_NOT_SUPPORTED;
  }
}

// Lies just before a buffer.
typedef struct {
  char *start;
  size_t len;
} Mapping;

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t bytes, CUstream stream) {
  check_stream(stream);
  size_t page = getpagesize(), padded = (bytes + 15) / 16 * 16;
  size_t len = (padded + sizeof(Mapping) + page - 1) / page * page + page;
  if (len > MEMORY - used) return CUDA_ERROR_OUT_OF_MEMORY;
  char *start = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  require(start != MAP_FAILED && !mprotect(start + len - page, page, PROT_NONE), "mmap failed");
  char *buffer = memset(start + len - page - padded, 0xff, padded);
  ((Mapping *)buffer)[-1] = (Mapping){start, len};
  used += len;
  SUCCEEDS(*address = (CUdeviceptr)buffer)
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
  Mapping mapping = ((Mapping *)address)[-1];
  require(stream == STREAM && !munmap(mapping.start, mapping.len), "a bad free");
  SUCCEEDS(used -= mapping.len)
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream)
    SUCCEEDS(check_stream(stream); launches++; memset((void *)to, value, bytes))
CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream)
    SUCCEEDS(check_stream(stream); launches++; memcpy((void *)to, (void *)from, bytes))
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream)
    SUCCEEDS(check_stream(stream); uploads++; memcpy((void *)to, from, bytes))
CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream stream)
    SUCCEEDS(check_stream(stream); downloads++; memcpy(to, (void *)from, bytes))

// A module is its PTX, and a function is its name.
CUresult cuModuleLoadData(CUmodule *module, const void *ptx) SUCCEEDS(*module = (void *)strdup(ptx))
CUresult cuModuleUnload(CUmodule module) SUCCEEDS(free(module))

// nvcc must have given the kernel's struct the size that it has here.
CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
  char declaration[128];
  size_t bytes = emulated_argument_bytes(name);
  if (bytes) {
    snprintf(declaration, sizeof declaration, " %s_param_0[%zu]", name, bytes);
  } else {
    snprintf(declaration, sizeof declaration, ".entry %s(", name);
  }
  if (!strstr((const char *)module, declaration)) return CUDA_ERROR_NOT_FOUND;
  SUCCEEDS(*function = (CUfunction)strdup(name))
}

// The one kernel of candle's that is used, by `slice_set`.
static void copy2d(size_t width, void **parameters) {
  char *from = *(char **)parameters[0], *to = *(char **)parameters[1];
  uint32_t **sizes = (uint32_t **)parameters + 2;
  for (size_t row = 0; row < *sizes[0]; row++) {
    memcpy(to + row * *sizes[3] * width, from + row * *sizes[2] * width, *sizes[1] * width);
  }
}

CUresult cuLaunchKernel(CUfunction function, unsigned x, unsigned y, unsigned z, unsigned threads,
                        unsigned threads_y, unsigned threads_z, unsigned shared_bytes,
                        CUstream stream, void **parameters, void **extra) {
  check_stream(stream);
  require(threads_y == 1 && threads_z == 1 && !shared_bytes && !extra, "an unusual launch");
  const char *name = (const char *)function;
  launches++;
  if (!strcmp(name, "copy2d_f32")) SUCCEEDS(copy2d(4, parameters))
  if (!strcmp(name, "copy2d_f16")) SUCCEEDS(copy2d(2, parameters))
  const char *error = emulate_launch(name, (unsigned[]){x, y, z}, threads, *parameters, launches % 2);
  SUCCEEDS(require(!error, error))
}

cublasStatus_t cublasCreate(cublasHandle_t *handle) SUCCEEDS(*handle = (cublasHandle_t)0xb0)
cublasStatus_t cublasSetStream(cublasHandle_t h, cudaStream_t stream) SUCCEEDS(blas_stream = stream)
cublasStatus_t cublasDestroy(cublasHandle_t handle) SUCCEEDS()

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b,
                            int m, int n, int k, const void *alpha, const void *a,
                            cudaDataType a_type, int lda, const void *b, cudaDataType b_type,
                            int ldb, const void *beta, void *c, cudaDataType c_type, int ldc,
                            cublasComputeType_t compute, cublasGemmAlgo_t algorithm) {
  check_stream(blas_stream);
  require(op_a == CUBLAS_OP_T && op_b == CUBLAS_OP_N && lda >= k && ldb >= k && ldc >= m &&
              *(const float *)alpha == 1 && *(const float *)beta == 1 && a_type == b_type &&
              c_type == CUDA_R_32F && compute == CUBLAS_COMPUTE_32F,
          "a product that is not C += Aᵀ · B in f32");
  int type = a_type == CUDA_R_16BF ? 2 : a_type == CUDA_R_16F ? 1 : 0;
  SUCCEEDS(launches++; emulate_gemm(m, n, k, type, a, lda, b, ldb, c, ldc))
}

// candle makes a generator for each device. Nothing draws from it.
curandStatus_t curandCreateGenerator(curandGenerator_t *generator, curandRngType_t kind)
    SUCCEEDS(*generator = (curandGenerator_t)0xa0)
curandStatus_t curandSetStream(curandGenerator_t generator, cudaStream_t stream) SUCCEEDS()
curandStatus_t curandSetPseudoRandomGeneratorSeed(curandGenerator_t g, unsigned long long seed)
    SUCCEEDS()
curandStatus_t curandDestroyGenerator(curandGenerator_t generator) SUCCEEDS()
