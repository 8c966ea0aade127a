// mLSTM from [q, k, v, output, input and forget gates] to the input of out_proj: recurrence, head
// norm and output gate in one launch.

#define MLSTM_THREADS 512
#define MAX_KEY 256
#define THREAD_KEYS 64
// Keys are padded with zeros to whole blocks, so that a thread tests each block and not each key.
#define KEY_BLOCK 8

typedef struct {
  const float *projected, *input_bias, *forget_bias, *norm_weight;
  float *out;
  int heads, key_size, value_size;
  int groups;  // of value_size threads, which share out the keys
  float gate_cap, epsilon;
  Span spans[MAX_SPANS];
} Mlstm;

// By one warp: adds up the groups' parts of h, divides, normalises and gates.
HELPER void mlstm_output(const Mlstm *a, float *parts, float denominator, const float *gate,
                         const float *weight, float *out) {
  int lane = threadIdx.x, size = a->value_size;
  float mean = 0.0f, squares = 0.0f;
#pragma unroll 1
  for (int j = lane; j < size; j += WARP) {
    float h = 0.0f;
#pragma unroll 4
    for (int g = 0; g < a->groups; g++) h += parts[g * size + j];
    parts[j] = h / denominator;
    mean += parts[j];
  }
  mean = warp_sum(mean) / size;
#pragma unroll 1
  for (int j = lane; j < size; j += WARP) squares += (parts[j] - mean) * (parts[j] - mean);
  float scale = 1.0f / sqrtf(warp_sum(squares) / size + a->epsilon);
#pragma unroll 1
  for (int j = lane; j < size; j += WARP) {
    out[j] = sigmoid(gate[j]) * weight[j] * (parts[j] - mean) * scale;
  }
}

// A head's C stays in registers for the whole span: a thread has one value, and its group's run
// of keys. The first warp keeps n. Grid: heads, spans.
KERNEL(mlstm, Mlstm, MLSTM_THREADS) {
  __shared__ float q[MAX_KEY], k[MAX_KEY], n[MAX_KEY], parts[MLSTM_THREADS];
  // `stored` waits here. Otherwise nvcc keeps every address of C through the loop, and spills.
  __shared__ float *parked;
  Span span = a.spans[blockIdx.y];
  int head = blockIdx.x, keys = a.key_size, values = a.value_size, thread = threadIdx.x;
  int value = thread % values, group = thread / values;
  int blocks = (keys + KEY_BLOCK - 1) / KEY_BLOCK;
  int run = (blocks + a.groups - 1) / a.groups * KEY_BLOCK, first = group * run;
  int own_keys = min(keys - first, run);  // not positive for a thread that is left over
  int width = 2 * a.heads * (keys + values + 1);
  float scale = 1.0f / sqrtf((float)keys);

  float *stored = (float *)span.state + (size_t)head * (keys * values + keys + 1);
  float *stored_n = stored + keys * values;
  float c[THREAD_KEYS], m = stored_n[keys];
#pragma unroll
  for (int i = 0; i < THREAD_KEYS; i++) {
    c[i] = i < own_keys ? stored[(first + i) * values + value] : 0.0f;
  }
  if (thread < WARP) {
    for (int i = thread; i < keys; i += WARP) n[i] = stored_n[i];
  }
  if (thread == 0) parked = stored;

  for (int t = 0; t < span.len; t++) {
    const float *row = a.projected + (size_t)(span.start + t) * width;
    const float *new_q = row + head * keys, *new_k = new_q + a.heads * keys;
    const float *v = row + 2 * a.heads * keys + head * values, *output_gate = v + a.heads * values;
    const float *gates = row + 2 * a.heads * (keys + values) + head;
    for (int i = thread; i < blocks * KEY_BLOCK; i += blockDim.x) {
      q[i] = i < keys ? new_q[i] * scale : 0.0f;
      k[i] = i < keys ? new_k[i] : 0.0f;
    }
    float input = a.gate_cap * tanhf((gates[0] + a.input_bias[head]) / a.gate_cap);
    float forget = a.gate_cap * tanhf((gates[a.heads] + a.forget_bias[head]) / a.gate_cap);
    float decayed = m - softplus(-forget);
    m = fmaxf(decayed, input);
    float kept = expf(decayed - m), added = expf(input - m), added_value = added * v[value];
    __syncthreads();

    float part = 0.0f, overlap = 0.0f;
#pragma unroll
    for (int i = 0; i < THREAD_KEYS; i++) {
      if (i / KEY_BLOCK * KEY_BLOCK >= own_keys) continue;
      c[i] = fmaf(kept, c[i], added_value * k[first + i]);
      part = fmaf(q[first + i], c[i], part);
    }
    parts[thread] = part;
    if (thread < WARP) {
      for (int i = thread; i < keys; i += WARP) {
        n[i] = fmaf(kept, n[i], added * k[i]);
        overlap = fmaf(q[i], n[i], overlap);
      }
    }
    __syncthreads();

    if (thread < WARP) {
      float denominator = fmaxf(fabsf(warp_sum(overlap)), expf(-m)) + a.epsilon;
      float *out = a.out + ((size_t)(span.start + t) * a.heads + head) * values;
      mlstm_output(&a, parts, denominator, output_gate, a.norm_weight + head * values, out);
    }
  }

  stored = parked;
  stored_n = stored + keys * values;
#pragma unroll
  for (int i = 0; i < THREAD_KEYS; i++) {
    if (i < own_keys) stored[(first + i) * values + value] = c[i];
  }
  if (thread < WARP) {
    for (int i = thread; i < keys; i += WARP) stored_n[i] = n[i];
  }
  if (thread == 0) stored_n[keys] = m;
}
