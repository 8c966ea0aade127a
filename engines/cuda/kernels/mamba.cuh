// Mamba2 from [z, x, B, C, dt] to y ⊙ silu(z): convolution, scan and gate in one launch.

#define MAMBA_HEAD 64
#define MAMBA_GROUPS (THREADS / MAMBA_HEAD)
#define MAX_STATE 256
#define MAMBA_STEPS 8

typedef struct {
  const float *projected;
  const float *conv_weight, *conv_bias, *dt_bias, *decay, *skip;
  float *out;
  unsigned *finished;  // for each span, how many of its heads have; zero between launches
  int heads, state_size, taps;
  Span spans[MAX_SPANS];
} Mamba;

HELPER int mamba_channels(const Mamba *a) { return a->heads * MAMBA_HEAD + 2 * a->state_size; }

HELPER const float *mamba_row(const Mamba *a, Span span, int t) {
  int width = a->heads * MAMBA_HEAD + mamba_channels(a) + a->heads;
  return a->projected + (size_t)(span.start + t) * width;
}

// A state starts with the window of the convolution's latest inputs. The heads' memories follow.
HELPER float *mamba_window(const Mamba *a, Span span, int slot) {
  return (float *)span.state + (size_t)slot * mamba_channels(a);
}

// A channel's input at step t of the span. Negative steps are in the window.
HELPER float conv_input(const Mamba *a, Span span, int t, int channel) {
  if (t >= 0) return mamba_row(a, span, t)[a->heads * MAMBA_HEAD + channel];
  return mamba_window(a, span, a->taps - 1 + t)[channel];
}

// In place: each slot is filled from a later one.
HELPER void advance_window(const Mamba *a, Span span, int channel) {
  for (int slot = 0; slot < a->taps - 1; slot++) {
    float value = conv_input(a, span, span.len - (a->taps - 1) + slot, channel);
    mamba_window(a, span, slot)[channel] = value;
  }
}

// A head's state stays in registers for the whole span: a thread has one element of x, and every
// MAMBA_GROUPS-th of B. Grid: heads, spans.
KERNEL(mamba, Mamba, THREADS) {
  __shared__ float convolved[MAMBA_STEPS][MAMBA_HEAD + 2 * MAX_STATE];  // the head's x, B, C
  __shared__ float partial[MAMBA_STEPS][MAMBA_GROUPS][MAMBA_HEAD];
  __shared__ float deltas[MAMBA_STEPS];
  __shared__ int is_last;
  Span span = a.spans[blockIdx.y];
  int head = blockIdx.x, element = threadIdx.x % MAMBA_HEAD, group = threadIdx.x / MAMBA_HEAD;
  int inner = a.heads * MAMBA_HEAD, channels = mamba_channels(&a), size = a.state_size;
  int own_channels = MAMBA_HEAD + 2 * size;
  float decay = a.decay[head], skip = a.skip[head];

  float *stored = mamba_window(&a, span, a.taps - 1) + (size_t)head * size * MAMBA_HEAD + element;
  float state[MAX_STATE / MAMBA_GROUPS];
#pragma unroll
  for (int i = 0; i < MAX_STATE / MAMBA_GROUPS; i++) {
    int n = i * MAMBA_GROUPS + group;
    state[i] = n < size ? stored[n * MAMBA_HEAD] : 0.0f;
  }

  for (int first = 0; first < span.len; first += MAMBA_STEPS) {
    int steps = min(span.len - first, MAMBA_STEPS);
    for (int i = threadIdx.x; i < steps * own_channels; i += THREADS) {
      int t = i / own_channels, own = i % own_channels;
      int channel = own < MAMBA_HEAD ? head * MAMBA_HEAD + own : inner + own - MAMBA_HEAD;
      float sum = a.conv_bias[channel];
#pragma unroll 4
      for (int tap = 0; tap < a.taps; tap++) {
        float value = conv_input(&a, span, first + t - (a.taps - 1) + tap, channel);
        sum = fmaf(a.conv_weight[tap * channels + channel], value, sum);
      }
      convolved[t][own] = silu(sum);
    }
    if ((int)threadIdx.x < steps) {
      float dt = mamba_row(&a, span, first + threadIdx.x)[inner + channels + head];
      deltas[threadIdx.x] = softplus(dt + a.dt_bias[head]);
    }
    __syncthreads();

    for (int t = 0; t < steps; t++) {
      const float *b = convolved[t] + MAMBA_HEAD, *c = b + size;
      float x = convolved[t][element], kept = expf(deltas[t] * decay), added = deltas[t] * x;
      float y = group == 0 ? skip * x : 0.0f;
#pragma unroll
      for (int i = 0; i < MAX_STATE / MAMBA_GROUPS; i++) {
        int n = i * MAMBA_GROUPS + group;
        if (n >= size) continue;
        state[i] = fmaf(kept, state[i], added * b[n]);
        y = fmaf(state[i], c[n], y);
      }
      partial[t][group][element] = y;
    }
    __syncthreads();

    for (int t = group; t < steps; t += MAMBA_GROUPS) {
      float y = 0.0f, z = mamba_row(&a, span, first + t)[head * MAMBA_HEAD + element];
      for (int g = 0; g < MAMBA_GROUPS; g++) y += partial[t][g][element];
      a.out[(size_t)(span.start + first + t) * inner + head * MAMBA_HEAD + element] = y * silu(z);
    }
  }

#pragma unroll
  for (int i = 0; i < MAX_STATE / MAMBA_GROUPS; i++) {
    int n = i * MAMBA_GROUPS + group;
    if (n < size) stored[n * MAMBA_HEAD] = state[i];
  }
  if (group == 0) advance_window(&a, span, head * MAMBA_HEAD + element);

  // Every head reads the window of B and C, so the last to finish advances it.
  if (threadIdx.x == 0) {
    __threadfence();
    is_last = (int)atomicInc(&a.finished[blockIdx.y], a.heads - 1) == a.heads - 1;
    __threadfence();
  }
  __syncthreads();
  if (!is_last) return;
  for (int i = threadIdx.x; i < 2 * size; i += THREADS) advance_window(&a, span, inner + i);
}
