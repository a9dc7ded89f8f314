#!/usr/bin/env bash
# Builds target/lipread-VERSION-linux-ARCH.tar.gz, which is relocatable.
set -euo pipefail
cd "$(dirname "$0")/.."
name=lipread-$(sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)-linux-$(uname -m)${CUDA:+-cuda}
staging_directory=target/dist/$name
rm -rf target/dist
mkdir -p "$staging_directory/bin" "$staging_directory/lib/gstreamer-1.0" "$staging_directory/models/face"
scripts/stage.sh "$staging_directory/lib" /bin /lib/gstreamer-1.0 /lib
mv "$staging_directory"/lib/lipread-{train,subtitle} "$staging_directory/bin"
mv "$staging_directory/lib/libgstlipread.so" "$staging_directory/lib/gstreamer-1.0"
cp -r README.md CHANGELOG.md LICENSE docs "$staging_directory"
cp --parents models/*.{md,toml} models/face/README.md examples/*-presenter.mp4 "$staging_directory"
tar -C target/dist --owner=0 --group=0 -czf "target/$name.part" "$name"
mv "target/$name.part" "target/$name.tar.gz"
rm -rf target/dist
echo "Wrote target/$name.tar.gz"
