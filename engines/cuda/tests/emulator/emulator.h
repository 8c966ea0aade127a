// Runs the CUDA kernels on the host. Not thread-safe.

#include <stdbool.h>
#include <stddef.h>

// Of the kernel's struct; 0 if there is no such kernel.
size_t emulated_argument_bytes(const char *kernel);

// Null, or what was wrong. `backwards` reverses the order of blocks, warps and lanes.
const char *emulate_launch(const char *kernel, const unsigned grid[3], unsigned threads,
                           const void *arguments, bool backwards);

// C += Aᵀ · B, column-major. A and B have the kernels' `type`, and C is f32.
void emulate_gemm(int m, int n, int k, int type, const void *a, int lda, const void *b, int ldb,
                  float *c, int ldc);
