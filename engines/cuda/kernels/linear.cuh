// out = input(x) · weightᵀ + bias + residual, and the norm on its own.

enum { PLAIN, NORMED, GATED, GELU };

typedef struct {
  const float *x;
  const void *weight;
  const float *bias, *residual;
  float *out;
  void *high, *low;  // for `stage`: [positions, stride], of the weights' type
  Norm norm;
  int input, type, positions, rows, cols;
  int stride;  // from one row of weights to the next: a multiple of 8, with zeros after `cols`
} Linear;

HELPER const float *input_row(const Linear *a, int position) {
  return a->x + (size_t)position * a->cols * (a->input == GATED ? 2 : 1);
}

HELPER float input(const Linear *a, Moments moments, const float *x, int i) {
  if (a->input == NORMED) return normed(&a->norm, moments, x, i);
  if (a->input == GATED) return x[i] * silu(x[a->cols + i]);
  if (a->input == GELU) return 0.5f * x[i] * (1.0f + erff(x[i] * 0.70710678f));
  return x[i];
}

HELPER float addends(const Linear *a, int position, int row) {
  float bias = a->bias ? a->bias[row] : 0.0f;
  return a->residual ? bias + a->residual[(size_t)position * a->rows + row] : bias;
}

#define TILE_POSITIONS 4
#define WARP_ROWS 2
#define LANE_LOADS 8
#define TILE_COLS (LANE_LOADS * WARP * 4)

// The whole product for a few positions, which memory bounds. A warp has WARP_ROWS rows of weights
// and a block TILE_POSITIONS positions. A position's sums do not depend on its neighbours.
// Grid: tiles of positions (first, so that they meet the same weights in L2), tiles of rows.
HELPER void product(const Linear *a, const int type) {
  __shared__ float4 tile[TILE_POSITIONS][TILE_COLS / 4];
  __shared__ Moments moments[TILE_POSITIONS];
  int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
  int first = blockIdx.x * TILE_POSITIONS, count = min(a->positions - first, TILE_POSITIONS);
  int row = (blockIdx.y * WARPS + warp) * WARP_ROWS;
  float sums[TILE_POSITIONS][WARP_ROWS] = {{0.0f}};

  for (int start = 0; start < a->stride; start += TILE_COLS) {
    int cols = min(a->stride - start, TILE_COLS);
    // Asked for first, so that the weights arrive while the inputs are being prepared.
    uint4 packed[LANE_LOADS][WARP_ROWS];
#pragma unroll
    for (int i = 0; i < LANE_LOADS; i++) {
      int col = (i * WARP + lane) * 4;
      if (col >= cols) continue;
#pragma unroll
      for (int r = 0; r < WARP_ROWS; r++) {
        size_t index = (size_t)min(row + r, a->rows - 1) * a->stride + start + col;
        packed[i][r] = load_packed(a->weight, index, type);
      }
    }
    if (start == 0 && a->input == NORMED && warp < count) {
      Moments found = measure(&a->norm, input_row(a, first + warp), a->cols);
      if (lane == 0) moments[warp] = found;
    }
    __syncthreads();
    for (int p = 0; p < count; p++) {
      const float *x = input_row(a, first + p);
#pragma unroll 4
      for (int col = threadIdx.x; col < cols; col += THREADS) {
        ((float *)tile[p])[col] = start + col < a->cols ? input(a, moments[p], x, start + col) : 0;
      }
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < LANE_LOADS; i++) {
      if ((i * WARP + lane) * 4 >= cols) continue;
#pragma unroll
      for (int p = 0; p < TILE_POSITIONS; p++) {
        if (p >= count) continue;
        float4 x = tile[p][i * WARP + lane];
#pragma unroll
        for (int r = 0; r < WARP_ROWS; r++) {
          sums[p][r] = add_dot(sums[p][r], unpack(packed[i][r], type), x);
        }
      }
    }
  }

  // One lane for each result, so that their residuals are read together.
  float own = 0.0f;
#pragma unroll
  for (int i = 0; i < TILE_POSITIONS * WARP_ROWS; i++) {
    if (i / WARP_ROWS >= count) continue;
    float sum = warp_sum(sums[i / WARP_ROWS][i % WARP_ROWS]);
    if (lane == i) own = sum;
  }
  int position = first + lane / WARP_ROWS;
  row += lane % WARP_ROWS;
  if (lane < count * WARP_ROWS && row < a->rows) {
    a->out[(size_t)position * a->rows + row] = own + addends(a, position, row);
  }
}

KERNEL(product_f32, Linear, THREADS) { product(&a, F32); }
KERNEL(product_f16, Linear, THREADS) { product(&a, F16); }
KERNEL(product_bf16, Linear, THREADS) { product(&a, BF16); }

// By the whole block.
HELPER Moments measure_once(const Norm *norm, const float *x, int width) {
  __shared__ Moments moments;
  if (threadIdx.x < WARP) {
    Moments found = measure(norm, x, width);
    if (threadIdx.x == 0) moments = found;
  }
  __syncthreads();
  return moments;
}

// Prepares many positions for cuBLAS, which then adds the products to `out`. With 16-bit weights
// an input is split into its rounding and the remainder, so that tensor cores lose little of it.
// Grid: positions.
KERNEL(stage, Linear, THREADS) {
  int position = blockIdx.x;
  const float *x = input_row(&a, position);
  Moments moments = {0.0f, 1.0f};
  if (a.input == NORMED) moments = measure_once(&a.norm, x, a.cols);
  for (int col = threadIdx.x; col < a.stride; col += THREADS) {
    size_t index = (size_t)position * a.stride + col;
    float value = col < a.cols ? input(&a, moments, x, col) : 0.0f;
    float rounded = store(a.high, index, a.type, value);
    if (a.low) store(a.low, index, a.type, value - rounded);
  }
  for (int row = threadIdx.x; row < a.rows; row += THREADS) {
    a.out[(size_t)position * a.rows + row] = addends(&a, position, row);
  }
}

typedef struct {
  const float *x, *residual;
  float *out;
  Norm norm;
  int width;
} Normalise;

// out = norm(x) + residual. Grid: positions.
KERNEL(normalise, Normalise, THREADS) {
  size_t start = (size_t)blockIdx.x * a.width;
  Moments moments = measure_once(&a.norm, a.x + start, a.width);
  for (int i = threadIdx.x; i < a.width; i += THREADS) {
    float value = normed(&a.norm, moments, a.x + start, i);
    a.out[start + i] = a.residual ? value + a.residual[start + i] : value;
  }
}
