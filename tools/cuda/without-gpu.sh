#!/usr/bin/env bash
# Checks the CUDA build where there is a toolkit but no GPU. See "What has run" in docs/cuda.md.
# usage: tools/cuda/without-gpu.sh TOOLKIT, a conda environment
set -euo pipefail
toolkit=$(cd "$1" && pwd)
cd "$(dirname "$0")/../.."

export PATH=$toolkit/bin:$PATH CUDA_HOME=$toolkit/targets/x86_64-linux
host=target/cuda/release/titan-host
work=$PWD/target/cuda/emulated
mkdir -p "$work"
# The toolkit's stub, which finds no GPU.
ln -sf "$CUDA_HOME/lib/stubs/libcuda.so" "$work/libcuda.so.1"
export LD_LIBRARY_PATH=$work:$CUDA_HOME/lib

# These packages differ from the plain build, and here they need not be fast.
for package in candle-core candle-kernels cudarc titan-cuda titan-backends; do
  TITAN_CARGO_FLAGS+=" --config profile.release.package.$package.opt-level=0"
done
export TITAN_CARGO_FLAGS

# traffic FIXTURE BYTES: the launches, uploads and downloads of a run.
traffic() {
  LD_PRELOAD=$work/driver.so "$host" --engine cuda --model "tests/fixtures/$1" --prompt Hello \
    --plugin fixed:size=3 --ignore-eos --max-tokens "$2" 2>&1 >/dev/null |
    sed -n 's/^emulated://p' | tr -cd '0-9 '
}

# expect_traffic FIXTURE COUNTS: what six more bytes, and so two more chunks, add.
expect_traffic() {
  local short long added
  read -ra short <<<"$(traffic "$1" 3)"
  read -ra long <<<"$(traffic "$1" 9)"
  added="$((long[0] - short[0])) $((long[1] - short[1])) $((long[2] - short[2]))"
  echo "$1: six bytes take $added launches, uploads and downloads; expected $2"
  [[ $added == "$2" ]]
}

expect_no_gpu() {
  local status=0
  "$host" "$@" >"$work/refusal" 2>&1 || status=$?
  grep 'no usable NVIDIA GPU' "$work/refusal"
  ((status == 1))
}

nvcc --fatbin --generate-code 'arch=compute_80,code=[sm_80,sm_90]' --Werror all-warnings \
  --ptxas-options --warn-on-spills engines/cuda/kernels/all.cu -o "$work/kernels.fatbin"

cc -shared -fPIC -O2 -fno-strict-aliasing -Wall -Werror -Wno-unknown-pragmas \
  -isystem "$CUDA_HOME/include" engines/cuda/tests/emulator/{emulator,driver}.c -lm -o "$work/driver.so"
XZ_OPT=-1 tools/cuda/check.sh --archive "$work/check.tar.xz"
tar -xf "$work/check.tar.xz" -C "$work"
# The emulator runs one launch at a time.
LD_PRELOAD=$work/driver.so RUST_TEST_THREADS=1 "$work/titan-cuda-check/run.sh" \
  --model hnet=tests/fixtures/hnet-2stage --model bolmo=tests/fixtures/bolmo \
  --workload code=tools/cuda --prompt-bytes 24 --limit 2 --batch 2 --max-tokens 4 --repeats 1

# By the table in docs/cuda.md.
expect_traffic hnet-1stage "$((6 * (7 + 5 * 3) + 2 * (2 + 3 * 5))) 0 $((6 * 2))"
expect_traffic bolmo-sliding "$((6 * (5 + 5 * 5) + 2 * (2 + 4 * 7))) 0 6"

expect_no_gpu --engine cuda --model tests/fixtures/hnet-1stage --prompt Hello
expect_no_gpu bench --engine cuda --model tests/fixtures/hnet-1stage --out "$work/none.jsonl"
expect_no_gpu selftest

read -ra flags <<<"$TITAN_CARGO_FLAGS"
cargo clippy "${flags[@]}" --release --locked --workspace --lib --bins --test cuda \
  --features titan-host/cuda -- -D warnings
