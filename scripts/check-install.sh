#!/usr/bin/env bash
# Installs a clone of HEAD with Meson, as an archive and with cargo, deletes the clone, and runs
# each install. Everything stays in a temporary directory.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/libtorch.sh
temp_directory=$(mktemp -d)
trap 'rm -rf "$temp_directory"' EXIT
cp examples/drawn-presenter.mp4 "$temp_directory/clip.mp4"
git clone --quiet . "$temp_directory/clone"
torch=${LIBTORCH:-$PWD/.libtorch/torch}
# The three installs share one build. It is deleted with the clone, so that none can depend on it.
export CARGO_TARGET_DIR=$temp_directory/clone/target LIBTORCH=$temp_directory/libtorch/torch
cp -r "$torch/.." "$temp_directory/libtorch"

cd "$temp_directory/clone"
meson setup build --prefix "$temp_directory/meson" --libdir lib
meson install -C build
make dist
mkdir "$temp_directory/unpacked here"
tar -C "$temp_directory/unpacked here" --strip-components=1 -xf target/lipread-*.tar.gz
cargo install --git "file://$temp_directory/clone" --root "$temp_directory/cargo" lipread gst-plugin-lipread
cd "$temp_directory"
rm -rf clone

run_isolated() { env -i PATH=/usr/bin:/bin HOME="$temp_directory/home" "$@"; }
check_programs() {
    run_isolated "$1/bin/lipread-train" info grid >info.txt
    run_isolated "$1/bin/lipread-subtitle" --overwrite clip.mp4
    grep -q 'place red at g nine now' clip.srt
}
check_programs "$temp_directory/cargo"
rm -rf libtorch
for prefix in "$temp_directory/meson" "$temp_directory/unpacked here"; do
    check_programs "$prefix"
    run_isolated GST_PLUGIN_PATH="$prefix/lib/gstreamer-1.0" gst-launch-1.0 -q filesrc location=clip.mp4 ! decodebin \
        ! videoconvert ! lipcrop ! lipread ! srtenc ! fdsink | cmp - clip.srt
done
echo "All three installs work."
