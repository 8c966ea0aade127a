// The part of CUDA that the kernels use, in C.

#include <math.h>
#include <stdint.h>
#include <string.h>

typedef struct {
  unsigned x, y, z;
} Index;
static Index threadIdx, blockIdx, blockDim;

// Aligned as on a GPU, so that the sanitiser catches a load that would fault there.
typedef struct __attribute__((aligned(8))) {
  unsigned x, y;
} uint2;
typedef struct __attribute__((aligned(16))) {
  unsigned x, y, z, w;
} uint4;
typedef struct __attribute__((aligned(16))) {
  float x, y, z, w;
} float4;
#define make_uint4(...) ((uint4){__VA_ARGS__})
#define make_float4(...) ((float4){__VA_ARGS__})

// One block runs at a time. Its shared memory is in one section, so that it can be poisoned.
#define __shared__ static __attribute__((section("block_shared"), used))
#define HELPER static inline

static void wait_at(int site);
static float shuffle(unsigned lanes, float value, int mask, int site);
#define __syncthreads() wait_at(__COUNTER__ + 1)
#define __shfl_xor_sync(lanes, value, mask) shuffle(lanes, value, mask, -__COUNTER__ - 1)
#define __threadfence()

HELPER unsigned atomicInc(unsigned *counter, unsigned limit) {
  unsigned before = *counter;
  *counter = before >= limit ? 0 : before + 1;
  return before;
}

HELPER int min(int a, int b) { return a < b ? a : b; }
HELPER int max(int a, int b) { return a > b ? a : b; }

HELPER float __uint_as_float(unsigned bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

// A 16-bit float is its bits.
#define __ushort_as_half(bits) (bits)
#define __half_as_ushort(bits) (bits)
#define __bfloat16_as_ushort(bits) (bits)

HELPER uint16_t __float2bfloat16_rn(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return isnan(value) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

HELPER float __half2float(uint16_t bits) {
  unsigned rest = bits & 0x7fffu;
  float size = rest < 0x7c00 ? __uint_as_float(rest << 13) * 0x1p112f : rest > 0x7c00 ? NAN : INFINITY;
  return bits >> 15 ? -size : size;
}

HELPER uint16_t __float2half_rn(float value) {
  if (isnan(value)) return 0x7fff;
  uint16_t sign = signbit(value) ? 0x8000 : 0;
  if (fabsf(value) >= 65520.0f) return sign | 0x7c00;
  // A mantissa that rounds up to 2048 carries into the exponent, as it should.
  int exponent = fabsf(value) < 0x1p-14f ? -14 : ilogbf(value);
  return sign | (((exponent + 14) << 10) + lrintf(ldexpf(fabsf(value), 10 - exponent)));
}
