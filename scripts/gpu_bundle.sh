#!/usr/bin/env bash
# Packs what `./dev gpu` needs for an offline GPU host: dist/braze-gpu/ and its tarball. The host
# gives the driver, NVRTC, Python, and C and C++ runtimes no older than this machine's.
set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname "$0")/setup.sh"
cd "$root"
bundle=dist/braze-gpu
limit_mib=60

# Unlike RUNPATH, the older RPATH tag also serves the libraries that the libraries need.
# shellcheck disable=SC2016  # The loader expands $ORIGIN.
configure build-gpu -DBRAZE_CPU=OFF -DCMAKE_INSTALL_RPATH='$ORIGIN/../lib' \
  -DCMAKE_BUILD_WITH_INSTALL_RPATH=ON -DCMAKE_EXE_LINKER_FLAGS=-Wl,--disable-new-dtags \
  -DCMAKE_SHARED_LINKER_FLAGS=-Wl,--disable-new-dtags
build build-gpu "${gpu_targets[@]}"

rm -rf "$bundle" "$bundle.tar.gz"
mkdir -p "$bundle"/{bin,lib}
for target in "${gpu_targets[@]}"; do
  program=build-gpu/bin/${target%_cli}
  cp "$program" "$bundle/bin"
  ldd "$program" | awk '$2 == "=>" && $1 !~ /^lib(c|m|dl|rt|pthread|stdc\+\+|gcc_s|cuda)\.so/ {
    sub(/^[^>]*> /, ""); sub(/ \(0x.*/, ""); print }' | xargs -d '\n' cp -t "$bundle/lib"
done
strip "$bundle"/bin/* "$bundle"/lib/*
cp -r --parents LICENSE tests/data examples/*.braze benchmarks/suite benchmarks/*.py "$bundle"
cp scripts/gpu.sh "$bundle/run.sh"

size_mib=$(du -sm "$bundle" | cut -f 1)
((size_mib < limit_mib)) || fail "the bundle has $size_mib MiB, over the limit of $limit_mib"
tar -czf "$bundle.tar.gz" -C dist braze-gpu
echo "$bundle/ ($size_mib MiB) and $bundle.tar.gz: on the GPU host, run braze-gpu/run.sh"
