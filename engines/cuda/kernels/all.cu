// Every kernel, as one module. They keep to what is both CUDA and C, so that the tests can run
// them on the host with only a C compiler (tests/emulator).
//
// A kernel takes one struct, which src/ mirrors. The spans of a batch and the addresses of their
// states travel in it, so nothing is uploaded before a launch.

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
// 512 threads on a multiprocessor leave each 128 registers, for state and for loads in flight.
#define KERNEL(name, Arguments, threads)                               \
  extern "C" __global__ void __launch_bounds__(threads, 512 / threads) \
      name(const __grid_constant__ Arguments a)
#define HELPER static __device__ __forceinline__
#endif

#include "common.cuh"

#include "attention.cuh"
#include "linear.cuh"
#include "mamba.cuh"
#include "mlstm.cuh"
#include "rows.cuh"
