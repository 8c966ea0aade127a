// Compiles the kernels' own source, and runs each thread of a block as a coroutine.
//
// A warp runs as far ahead of the others as it may, and a lane likewise, so a missing barrier gives
// wrong numbers in one direction or the other. Threads that do not meet at the same barrier or
// shuffle are an error. Shared memory starts as NaN.

#define _GNU_SOURCE
// Its longjmp refuses to change stacks.
#undef _FORTIFY_SOURCE

#include "emulator.h"

#include <setjmp.h>
#include <ucontext.h>

#include "builtins.h"

typedef struct {
  const char *name;
  void (*enter)(const void *arguments);
  size_t argument_bytes;
  unsigned max_threads;
} Kernel;

static Kernel kernels[32];
static int kernel_count;

#define KERNEL(name, Arguments, threads)                                            \
  static void name(const Arguments a);                                              \
  static void enter_##name(const void *a) { name(*(const Arguments *)a); }          \
  __attribute__((constructor)) static void list_##name(void) {                      \
    kernels[kernel_count++] = (Kernel){#name, enter_##name, sizeof(Arguments), threads}; \
  }                                                                                 \
  static void name(const Arguments a)

#include "../../kernels/all.cu"

#define MAX_THREADS 512
#define STACK_BYTES (32 << 10)
// Other sites are positive for barriers, and negative for shuffles.
#define EXIT 0

extern char __start_block_shared[], __stop_block_shared[];

static jmp_buf host, suspended[MAX_THREADS];
static bool are_threads_ready;

static struct {
  const Kernel *kernel;
  const void *arguments;
  const char *error;
  bool backwards;
  unsigned turn;  // which thread runs, counted in running order
  int warp_site, block_site;
  float offered[WARP], exchanged[WARP];
} run;

__attribute__((noreturn)) static void resume(void) {
  threadIdx.x = run.backwards ? blockDim.x - 1 - run.turn : run.turn;
  _longjmp(suspended[threadIdx.x], 1);
}

__attribute__((noreturn)) static void stop(const char *error) {
  run.error = error;
  _longjmp(host, 1);
}

// The running thread has reached `site`: on to whichever is next.
__attribute__((noreturn)) static void advance(int site) {
  if (run.turn % WARP == 0) run.warp_site = site;
  if (site != run.warp_site) stop("the lanes of a warp did not meet at one barrier or shuffle");
  if (++run.turn % WARP != 0) resume();
  if (site < 0) {
    memcpy(run.exchanged, run.offered, sizeof run.offered);
    run.turn -= WARP;
    resume();
  }
  if (run.turn == WARP) run.block_site = site;
  if (site != run.block_site) stop("the warps of a block did not meet at one barrier");
  if (run.turn < blockDim.x) resume();
  if (site == EXIT) stop(NULL);
  run.turn = 0;
  resume();
}

__attribute__((noinline)) static void wait_at(int site) {
  if (!_setjmp(suspended[threadIdx.x])) advance(site);
  __asm__ volatile("" ::: "memory");
}

static float shuffle(unsigned lanes, float value, int mask, int site) {
  if (lanes != ~0u) stop("only shuffles of a whole warp are emulated");
  run.offered[threadIdx.x % WARP] = value;
  wait_at(site);
  return run.exchanged[(threadIdx.x % WARP) ^ mask];
}

static void thread_main(void) {
  if (!_setjmp(suspended[threadIdx.x])) _longjmp(host, 1);
  for (;;) {
    run.kernel->enter(run.arguments);
    wait_at(EXIT);
  }
}

// swapcontext makes a system call, so it only gives each thread its stack.
static void start_thread(unsigned thread) {
  static char stacks[MAX_THREADS][STACK_BYTES + 64];
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack = (stack_t){.ss_sp = stacks[thread], .ss_size = STACK_BYTES};
  makecontext(&context, thread_main, 0);
  threadIdx.x = thread;
  if (!_setjmp(host)) setcontext(&context);
}

static void run_block(void) {
  memset(__start_block_shared, 0xff, __stop_block_shared - __start_block_shared);
  run.turn = 0;
  if (!_setjmp(host)) resume();
}

static const Kernel *find(const char *name) {
  for (int i = 0; i < kernel_count; i++) {
    if (strcmp(kernels[i].name, name) == 0) return &kernels[i];
  }
  return NULL;
}

size_t emulated_argument_bytes(const char *kernel) {
  return find(kernel) ? find(kernel)->argument_bytes : 0;
}

const char *emulate_launch(const char *kernel, const unsigned grid[3], unsigned threads,
                           const void *arguments, bool backwards) {
  size_t blocks = (size_t)grid[0] * grid[1] * grid[2];
  if (!(run.kernel = find(kernel))) return "there is no such kernel";
  if (run.kernel->argument_bytes > 4096) return "its arguments are too large";
  if (blocks == 0 || grid[1] > 65535 || grid[2] > 65535) return "its grid is out of range";
  if (threads == 0 || threads % WARP || threads > run.kernel->max_threads) {
    return "its block is not whole warps within its launch bounds";
  }
  for (unsigned thread = 0; thread < MAX_THREADS && !are_threads_ready; thread++) {
    start_thread(thread);
  }
  run.arguments = arguments;
  run.backwards = backwards;
  run.error = NULL;
  blockDim = (Index){threads, 1, 1};
  for (size_t turn = 0; turn < blocks && !run.error; turn++) {
    size_t block = backwards ? blocks - 1 - turn : turn;
    blockIdx = (Index){block % grid[0], block / grid[0] % grid[1], block / grid[0] / grid[1]};
    run_block();
  }
  // An error leaves threads in the middle of a kernel.
  are_threads_ready = !run.error;
  return run.error;
}

void emulate_gemm(int m, int n, int k, int type, const void *a, int lda, const void *b, int ldb,
                  float *c, int ldc) {
  for (size_t j = 0; j < (size_t)n; j++) {
    for (size_t i = 0; i < (size_t)m; i++) {
      float sum = 0.0f;
      for (int l = 0; l < k; l++) sum += load(a, i * lda + l, type) * load(b, j * ldb + l, type);
      c[j * ldc + i] += sum;
    }
  }
}
