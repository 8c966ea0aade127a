#!/usr/bin/env bash
# Builds the CUDA host with the nvcc on the PATH, and checks it on this machine's GPU with run.sh.
# usage: tools/cuda/check.sh [BENCH_FLAG...]
#        tools/cuda/check.sh --archive FILE.tar.xz    packs all that run.sh needs, for another machine
set -euo pipefail

root=$(cd "$(dirname "$0")/../.." && pwd)
kit=$root/target/cuda/titan-cuda-check

# The dependencies are shared with the plain build, whose titan-host is left alone.
read -ra flags <<<"${TITAN_CARGO_FLAGS:-}"
built=$(cd "$root" && CARGO_BUILD_BUILD_DIR=target CARGO_TARGET_DIR=target/cuda \
  cargo build "${flags[@]}" --release --locked --workspace --features titan-host/cuda \
  --bin titan-host --test cuda --message-format json-render-diagnostics)
parity=$(sed -n 's/.*"executable":"\([^"]*\/cuda-[0-9a-f]*\)".*/\1/p' <<<"$built")

rm -rf "$kit"
mkdir -p "$kit/tests/fixtures" "$kit/engines/cuda"
strip -o "$kit/titan-host" "$root/target/cuda/release/titan-host"
(cd "$root" && strip -o "$kit/parity" "$parity")
cp -RL "$root"/tests/fixtures/{bolmo*,gpt-neox*,hnet-*,olmoe,olmoe-mlx} "$kit/tests/fixtures"
cp -R "$root/host/src" "$kit/code"
cp "$root/tools/cuda/run.sh" "$root"/LICENSE-* "$kit"

if [[ ${1:-} == --archive ]]; then
  archive=${2:?usage: tools/cuda/check.sh --archive FILE.tar.xz}
  tar -cJf "$archive.partial" -C "$kit/.." titan-cuda-check
  mv "$archive.partial" "$archive"
  echo "wrote $archive ($(du -h "$archive" | cut -f1)); unpack it and run titan-cuda-check/run.sh"
else
  "$kit/run.sh" "$@"
fi
