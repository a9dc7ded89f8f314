#!/usr/bin/env bash
# Builds target/gpu-check and its archive: everything that tests/device-check/run.sh needs except libtorch.
set -euo pipefail
cd "$(dirname "$0")/.."
build_directory=target/release bundle=target/gpu-check
rm -rf "$bundle"
mkdir -p "$bundle"/{bin,lib,models,baseline}

for program in lipread-train device-check; do
    strip -o "$bundle/bin/$program" "$build_directory/$program"
    patchelf --set-rpath "\$ORIGIN/../lib" "$bundle/bin/$program"
    # The programs link to GStreamer, though with a populated crop cache they never call it.
    env -u LD_LIBRARY_PATH ldd "$build_directory/$program" | sed -n 's/.* => \(.*\) (0x.*/\1/p' |
        grep -vE '/torch/|/nvidia/|/lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+)\.so' | xargs -d '\n' -r cp -t "$bundle/lib"
done
cp tests/device-check/run.sh "$bundle"
cp models/{grid,grid-lfs,grid-words,grid-conformer,lrw}.toml tests/models/grid-conformer.safetensors "$bundle/models"
cp benches/baseline/{networks,batches,training}.py "$bundle/baseline"

"$build_directory/presenter" corpus "$bundle/clips" --clips 2
for recipe in "$bundle"/models/*.toml; do
    "$build_directory/lipread-train" prepare "$recipe" "$bundle/clips" --cache "$bundle/cache" --device cpu >/dev/null
done

tar -C target -czf "$bundle.tar.gz" gpu-check
byte_count=$(stat -c %s "$bundle.tar.gz")
echo "Wrote $bundle.tar.gz ($((byte_count / 1000000)) MB)"
[ "$byte_count" -lt 60000000 ] || { echo "That is over the limit of 60 MB" >&2; exit 1; }
