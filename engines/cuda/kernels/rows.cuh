// Between the levels of a model: looking rows up, routing, and spreading chunks over positions.

#define MAX_PICKS 256

typedef struct {
  const void *rows;
  int type, stride;
  unsigned picks[MAX_PICKS];
} Table;

typedef struct {
  Table tables[2];  // the second may have no rows
  const float *padding;
  float *out;
  int cols, width;
} Gather;

// The sum of the first `cols` of one row from each table, and then padding up to `width`.
// Grid: picks, tiles of columns.
KERNEL(gather, Gather, THREADS) {
  int col = blockIdx.y * THREADS + threadIdx.x;
  if (col >= a.width) return;
  float sum = col < a.cols ? 0.0f : a.padding[col - a.cols];
  for (int i = 0; i < 2 && col < a.cols && a.tables[i].rows; i++) {
    const Table *table = &a.tables[i];
    sum += load(table->rows, (size_t)table->picks[blockIdx.x] * table->stride + col, table->type);
  }
  a.out[(size_t)blockIdx.x * a.width + col] = sum;
}

typedef struct {
  const float *projected;  // [q, k]
  float *out;
  int width;
  Span spans[MAX_SPANS];
} Cosines;

// Of each position's k with the q before it, by one warp. A state is the latest q.
// Grid: positions of the longest span, spans.
KERNEL(cosines, Cosines, WARP) {
  Span span = a.spans[blockIdx.y];
  int t = blockIdx.x;
  if (t >= span.len) return;
  const float *k = a.projected + ((size_t)(span.start + t) * 2 + 1) * a.width;
  float *previous = (float *)span.state;
  const float *q = t == 0 ? previous : k - 3 * a.width;

  float qk = 0.0f, qq = 0.0f, kk = 0.0f;
#pragma unroll 16
  for (int i = threadIdx.x; i < a.width; i += WARP) {
    qk = fmaf(q[i], k[i], qk);
    qq = fmaf(q[i], q[i], qq);
    kk = fmaf(k[i], k[i], kk);
  }
  float lengths = fmaxf(sqrtf(warp_sum(qq)), 1e-12f) * fmaxf(sqrtf(warp_sum(kk)), 1e-12f);
  float cosine = warp_sum(qk) / lengths;
  if (threadIdx.x == 0) a.out[span.start + t] = cosine;

  // No other block reads `previous`, so this one replaces it.
  if (t > 0) return;
  const float *__restrict__ last = a.projected + (size_t)(span.start + span.len - 1) * 2 * a.width;
#pragma unroll 16
  for (int i = threadIdx.x; i < a.width; i += WARP) previous[i] = last[i];
}

// One position of `spread`.
typedef struct {
  float *held;  // its sequence's state
  int chunk;    // negative where there is no boundary
  float weight;
} Blend;

#define MAX_BLENDS 128

typedef struct {
  const float *chunks;
  float *out;
  int count, width, chunk_width;
  Blend blends[MAX_BLENDS];
} Spread;

// held = c·y + (1 − c)·held at each boundary. The block at a sequence's first position here runs
// all of that sequence's. Grid: positions, tiles of columns.
KERNEL(spread, Spread, THREADS) {
  int first = blockIdx.x, col = blockIdx.y * THREADS + threadIdx.x;
  float *stored = a.blends[first].held;
  if (col >= a.width || (first > 0 && a.blends[first - 1].held == stored)) return;
  float held = stored[col];
  for (int t = first; t < a.count && a.blends[t].held == stored; t++) {
    Blend blend = a.blends[t];
    if (blend.chunk >= 0) {
      float y = a.chunks[(size_t)blend.chunk * a.chunk_width + col];
      held = blend.weight * y + (1.0f - blend.weight) * held;
    }
    a.out[(size_t)t * a.width + col] = held;
  }
  stored[col] = held;
}
