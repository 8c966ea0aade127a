// Number formats, reductions, norms, and the spans of a ragged batch.

#define WARP 32
#define THREADS 256
#define WARPS (THREADS / WARP)
#define MAX_SPANS 32

enum { F32, F16, BF16 };

// Consecutive positions of one sequence: `len` activations from `start` on, after `position` others.
typedef struct {
  void *state;  // the sequence's own, in this layer
  int start, len, position;
  int capacity;  // for attention: how many positions the state has room for
} Span;

// Four neighbouring elements as they were loaded. Those of 16 bits fill only x and y.
HELPER uint4 load_packed(const void *base, size_t index, int type) {
  if (type == F32) return *(const uint4 *)((const float *)base + index);
  uint2 pairs = *(const uint2 *)((const unsigned short *)base + index);
  return make_uint4(pairs.x, pairs.y, 0, 0);
}

HELPER float widen(unsigned bits, int type) {
  if (type == BF16) return __uint_as_float(bits << 16);
  return __half2float(__ushort_as_half((unsigned short)bits));
}

HELPER float4 unpack(uint4 bits, int type) {
  if (type == F32) {
    return make_float4(__uint_as_float(bits.x), __uint_as_float(bits.y), __uint_as_float(bits.z),
                       __uint_as_float(bits.w));
  }
  return make_float4(widen(bits.x, type), widen(bits.x >> 16, type), widen(bits.y, type),
                     widen(bits.y >> 16, type));
}

HELPER float load(const void *base, size_t index, int type) {
  if (type == F32) return ((const float *)base)[index];
  return widen(((const unsigned short *)base)[index], type);
}

// Returns what the stored value reads back as.
HELPER float store(void *base, size_t index, int type, float value) {
  if (type == F32) return ((float *)base)[index] = value;
  unsigned short bits = type == BF16 ? __bfloat16_as_ushort(__float2bfloat16_rn(value))
                                     : __half_as_ushort(__float2half_rn(value));
  ((unsigned short *)base)[index] = bits;
  return widen(bits, type);
}

HELPER float add_dot(float sum, float4 a, float4 b) {
  return fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, fmaf(a.x, b.x, sum))));
}

// Every lane of the warp must call these, and every lane gets the result.
HELPER float warp_sum(float value) {
  for (int mask = WARP / 2; mask > 0; mask /= 2) value += __shfl_xor_sync(~0u, value, mask);
  return value;
}

HELPER float warp_max(float value) {
  for (int mask = WARP / 2; mask > 0; mask /= 2) {
    value = fmaxf(value, __shfl_xor_sync(~0u, value, mask));
  }
  return value;
}

HELPER float sigmoid(float x) { return 1.0f / (1.0f + expf(-x)); }
HELPER float silu(float x) { return x * sigmoid(x); }
HELPER float softplus(float x) { return fmaxf(x, 0.0f) + log1pf(expf(-fabsf(x))); }

// RMS norm; or with a bias, layer norm.
typedef struct {
  const float *weight, *bias;
  float epsilon;
} Norm;

typedef struct {
  float mean, scale;
} Moments;

// By one whole warp.
HELPER Moments measure(const Norm *norm, const float *x, int width) {
  int lane = threadIdx.x % WARP;
  float mean = 0.0f, squares = 0.0f;
  if (norm->bias) {
#pragma unroll 16
    for (int i = lane; i < width; i += WARP) mean += x[i];
    mean = warp_sum(mean) / width;
  }
#pragma unroll 16
  for (int i = lane; i < width; i += WARP) squares = fmaf(x[i] - mean, x[i] - mean, squares);
  Moments moments = {mean, 1.0f / sqrtf(warp_sum(squares) / width + norm->epsilon)};
  return moments;
}

HELPER float normed(const Norm *norm, Moments moments, const float *x, int i) {
  float value = (x[i] - moments.mean) * moments.scale * norm->weight[i];
  return norm->bias ? value + norm->bias[i] : value;
}
