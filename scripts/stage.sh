#!/usr/bin/env bash
# stage.sh OUT BINDIR PLUGINDIR LIBDIR
# Builds the programs and the plugin, and copies them to OUT with a directory `lipread` that contains libtorch.
# Their RPATHs are relative, so BINDIR, PLUGINDIR and LIBDIR can be relocated together after installation.
# If CUDA is set, libtorch's CUDA libraries are included.
set -euo pipefail
output_directory=$(realpath "$1") bindir=$2 plugindir=$3 library_directory=$4/lipread
cd "$(dirname "$0")/.."
scripts/libtorch.sh
"${CARGO:-cargo}" build --release --locked
build_directory=${CARGO_TARGET_DIR:-target}/release
torch=${LIBTORCH:-$PWD/.libtorch/torch}

rm -rf "$output_directory/lipread"
mkdir "$output_directory/lipread"
if [ -n "${CUDA:-}" ]; then
    find "$torch/lib" "$torch"/../nvidia/*/lib -name '*.so*' ! -name 'libtorch_python*'
else
    env -u LD_LIBRARY_PATH ldd "$build_directory/lipread-subtitle" | sed -n 's/.* => \(.*\) (0x.*/\1/p' | grep -F "$torch/"
fi | xargs -d '\n' cp -t "$output_directory/lipread"
mkdir "$output_directory/lipread/licences"
cp LICENSE "$output_directory/lipread/licences/lipread"
for licence in "$torch"/../{torch,nvidia}*.dist-info/{,licenses/}{LICENSE,License.txt,NOTICE}; do
    [ ! -f "$licence" ] || cat "$licence" >>"$output_directory/lipread/licences/libtorch"
done

stage_binary() {
    cp "$build_directory/$1" "$output_directory/$1"
    patchelf --set-rpath "\$ORIGIN/$(realpath -ms --relative-to="$2" "$library_directory")" "$output_directory/$1"
}
stage_binary lipread-train "$bindir"
stage_binary lipread-subtitle "$bindir"
stage_binary libgstlipread.so "$plugindir"
