#!/usr/bin/env bash
# Compares each CUDA kernel with its CPU twin and each test model with upstream's answers, and runs
# the benchmark. It needs a GPU, CUDA 13's libraries, and the files that check.sh puts beside it.
# usage: run.sh [BENCH_FLAG...]
# The flags replace the default benchmark, which has full-size models with random weights.
set -euo pipefail

kit=$(cd "$(dirname "$0")" && pwd)
results=$kit/results
rm -rf "$results"
mkdir "$results"

"$kit/titan-host" selftest | tee "$results/selftest.txt"
# The tests look for their models from their crate's folder.
(cd "$kit/engines/cuda" && "$kit/parity" models:: windows::) | tee "$results/parity.txt"
grep --quiet 'ok\. [1-9]' "$results/parity.txt"

(($#)) || set -- --model hnet=random:hnet_2stage_XL --model hnet_serial=random:hnet_2stage_XL \
  --model bolmo=random:Bolmo-1B --model pythia=random:pythia-1.4b \
  --workload "code=$kit/code" --prompt-bytes 256,1024 --batch 1,16 --max-tokens 128
"$kit/titan-host" bench --engine cuda --out "$results/bench.jsonl" "$@"
"$kit/titan-host" report "$results/bench.jsonl" --out "$results/report"
echo "The results are in $results"
