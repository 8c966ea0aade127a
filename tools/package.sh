#!/usr/bin/env bash
# Builds the wheel and the tarball into dist/. Neither needs Rust to install or to run.
# usage: tools/package.sh [wheel] [tarball]      Needs: pip install maturin ziglang
set -euo pipefail
cd "$(dirname "$0")/.."
(($#)) || set -- wheel tarball
mkdir -p dist target/package-work
work=$(cd target/package-work && pwd -P)
version=$(cargo pkgid --package titan-host | sed 's/.*[@#]//')
platform=$(uname -m)-$(uname -s | tr '[:upper:]' '[:lower:]')

# zig links against glibc 2.28 whichever one this machine has. Only the last step is given these
# flags, so every other crate comes from the usual build.
link=(-C strip=symbols) tag=()
if [[ $platform == *-linux ]]; then
  printf '#!/bin/sh\nexec maturin zig cc -- -target %s-gnu.2.28 "$@"\n' "$platform" >"$work/zig-gcc"
  chmod +x "$work/zig-gcc"
  link+=(-C "linker=$work/zig-gcc") tag=(--compatibility manylinux_2_28)
else
  export MLX_RS_METAL_PATH=$work/metal
fi

# On a Mac, MLX loads its compiled shaders from beside the program.
copy_shaders() {
  [[ $platform == *-darwin ]] || return 0
  cargo build --release --locked --package titan-host --lib
  cp "$MLX_RS_METAL_PATH/mlx.metallib" "$1"
}

wheel() {
  copy_shaders python/titan_host
  maturin build --release --manifest-path python/Cargo.toml --out dist ${tag[@]+"${tag[@]}"} -- "${link[@]}"
}

tarball() {
  local name=titan-host-$version-$platform
  rm -rf "${work:?}/$name"
  mkdir "$work/$name"
  # In a folder of its own, so that target/release/titan-host stays as it is.
  CARGO_BUILD_BUILD_DIR=$PWD/target CARGO_TARGET_DIR=$work \
    cargo rustc --release --locked --package titan-host --bin titan-host -- "${link[@]}"
  cp "$work/release/titan-host" README.md LICENSE-* "$work/$name"
  copy_shaders "$work/$name"
  tar -czf "dist/$name.tar.gz" -C "$work" "$name"
  echo "wrote dist/$name.tar.gz"
}

for part; do
  case $part in
  wheel | tarball) "$part" ;;
  *) echo "usage: tools/package.sh [wheel] [tarball]" >&2 && exit 2 ;;
  esac
done
