// Causal attention over each sequence's own cache, with the norms and rotation of q and k.

#define MAX_HEAD 256

// A span of one position does both in one launch. Longer ones store all their keys first.
enum { STORE = 1, ATTEND = 2 };

typedef struct {
  const float *projected, *frequencies;
  float *out;
  Norm norms[2];  // of all of q and of all of k; without weights if there are none
  int phases, heads, head_size;
  int stride;  // of a head in the cache: a multiple of 4, with zeros after `head_size`
  int pairs, window;
  float rope_scale, scale;
  Span spans[MAX_SPANS];  // a state is a ring of [slot, key or value, head, stride]
} Attention;

// Element i of a head of q or k, whose whole projection is x.
HELPER float rotated(const Attention *a, const Norm *norm, Moments moments, const float *x,
                     int head, int i, int position) {
  if (i >= a->head_size) return 0.0f;
  int at = head * a->head_size + i;
  float own = norm->weight ? normed(norm, moments, x, at) : x[at];
  if (i >= 2 * a->pairs) return own;
  at += i < a->pairs ? a->pairs : -a->pairs;
  float other = norm->weight ? normed(norm, moments, x, at) : x[at];
  float sine, cosine;
  sincosf((float)position * a->frequencies[i % a->pairs], &sine, &cosine);
  return (own * cosine + (i < a->pairs ? -other : other) * sine) * a->rope_scale;
}

// The slot that is `ahead` of another, by less than one turn of the ring.
HELPER int ring_slot(Span span, int slot, int ahead) {
  return slot + ahead < span.capacity ? slot + ahead : slot + ahead - span.capacity;
}

// Takes the keys THREADS at a time, with a running softmax: one thread scores each, and then
// groups of threads weigh the values. Grid: positions of the longest span, heads, spans.
HELPER void attention(const Attention *a, const int type) {
  __shared__ float4 query[MAX_HEAD / 4], mixes[THREADS];
  __shared__ float weights[THREADS], maxima[WARPS], totals[THREADS];
  __shared__ Moments moments[2];
  Span span = a->spans[blockIdx.z];
  if ((int)blockIdx.x >= span.len) return;
  void *cache = span.state;
  int thread = threadIdx.x, lane = thread % WARP, warp = thread / WARP, head = blockIdx.y;
  int position = span.position + blockIdx.x, width = a->heads * a->head_size;
  const float *q = a->projected + (size_t)(span.start + blockIdx.x) * 3 * width;
  size_t keys = (size_t)head * a->stride, values = keys + (size_t)a->heads * a->stride;
  size_t step = (size_t)2 * a->heads * a->stride;

  if (a->norms[0].weight) {
    if (warp < 2) {
      Moments found = measure(&a->norms[warp], q + warp * width, width);
      if (lane == 0) moments[warp] = found;
    }
    __syncthreads();
  }
  if (thread < a->stride && a->phases & STORE) {
    float k = rotated(a, &a->norms[1], moments[1], q + width, head, thread, position);
    float v = thread < a->head_size ? q[2 * width + head * a->head_size + thread] : 0.0f;
    store(cache, position % span.capacity * step + keys + thread, type, k);
    store(cache, position % span.capacity * step + values + thread, type, v);
  }
  if (!(a->phases & ATTEND)) return;
  if (thread < a->stride) {
    float element = rotated(a, &a->norms[0], moments[0], q, head, thread, position);
    ((float *)query)[thread] = element * a->scale;
  }
  __syncthreads();

  int quads = a->stride / 4, groups = THREADS / quads;
  int quad = thread % quads, group = thread / quads;
  float maximum = -INFINITY, total = 0.0f;
  float4 mix = make_float4(0.0f, 0.0f, 0.0f, 0.0f);
  for (int first = max(position - (a->window - 1), 0); first <= position; first += THREADS) {
    int count = min(position + 1 - first, THREADS), slot = first % span.capacity;
    float score = -INFINITY;
    if (thread < count) {
      score = 0.0f;
#pragma unroll 8
      for (int i = 0; i < quads; i++) {
        uint4 key = load_packed(cache, ring_slot(span, slot, thread) * step + keys + 4 * i, type);
        score = add_dot(score, unpack(key, type), query[i]);
      }
    }
    if (warp * WARP < count) {
      float highest = warp_max(score);
      if (lane == 0) maxima[warp] = highest;
    }
    __syncthreads();
    float before = maximum;
    for (int w = 0; w * WARP < count; w++) maximum = fmaxf(maximum, maxima[w]);
    weights[thread] = expf(score - maximum);
    __syncthreads();

    float kept = expf(before - maximum);
    mix = make_float4(mix.x * kept, mix.y * kept, mix.z * kept, mix.w * kept);
    total *= kept;
    if (group >= groups) continue;
#pragma unroll 8
    for (int i = group; i < count; i += groups) {
      size_t index = ring_slot(span, slot, i) * step + values + 4 * quad;
      float4 v = unpack(load_packed(cache, index, type), type);
      float w = weights[i];
      mix = make_float4(mix.x + w * v.x, mix.y + w * v.y, mix.z + w * v.z, mix.w + w * v.w);
      total += w;
    }
  }

  mixes[thread] = mix;
  totals[thread] = total;
  __syncthreads();
  if (thread >= a->head_size) return;
  float sum = total = 0.0f;
  for (int g = 0; g < groups; g++) {
    sum += ((const float *)mixes)[g * a->stride + thread];
    total += totals[g * quads];
  }
  a->out[(size_t)(span.start + blockIdx.x) * width + head * a->head_size + thread] = sum / total;
}

// With the type a constant, the loads of an unrolled loop are in flight together.
KERNEL(attention_f32, Attention, THREADS) { attention(&a, F32); }
KERNEL(attention_f16, Attention, THREADS) { attention(&a, F16); }
