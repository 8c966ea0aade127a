#!/usr/bin/env bash
# On a machine with an NVIDIA GPU and nvcc on the PATH: builds the CUDA host, compares each kernel
# with its CPU twin and each test model with upstream's answers, and runs the benchmark.
# usage: tools/cuda/check.sh [BENCH_FLAG...]
# The flags replace the default benchmark, which has full-size models with random weights.
set -euo pipefail

root=$(cd "$(dirname "$0")/../.." && pwd)
results=$root/target/cuda/results
host=$root/target/cuda/release/titan-host

# The dependencies are shared with the plain build, whose titan-host is left alone.
with_cuda() (
  cd "$root"
  read -ra flags <<<"${TITAN_CARGO_FLAGS:-}"
  CARGO_BUILD_BUILD_DIR=target CARGO_TARGET_DIR=target/cuda \
    cargo "$1" "${flags[@]}" --release --locked --workspace --features titan-host/cuda "${@:2}"
)

with_cuda build --bin titan-host --test cuda
rm -rf "$results"
mkdir -p "$results"

"$host" selftest | tee "$results/selftest.txt"
with_cuda test --test cuda -- models:: windows:: | tee "$results/parity.txt"
grep --quiet 'ok\. [1-9]' "$results/parity.txt"

(($#)) || set -- --model hnet=random:hnet_2stage_XL --model hnet_serial=random:hnet_2stage_XL \
  --model bolmo=random:Bolmo-1B --model pythia=random:pythia-1.4b \
  --workload "code=$root/host/src" --prompt-bytes 256,1024 --batch 1,16 --max-tokens 128
"$host" bench --engine cuda --out "$results/bench.jsonl" "$@"
"$host" report "$results/bench.jsonl" --out "$results/report"
echo "The results are in $results"
