#!/usr/bin/env bash
# run.sh [DEVICE]
# Trains every kind of network on DEVICE (cuda), checks that it agrees with the CPU, and times it
# against PyTorch. libtorch 2.11 comes from LIBTORCH, or else from the PyTorch of PYTHON (python3).
# With QUICK set, the full-size networks and the timings are skipped.
set -euo pipefail
cd "$(dirname "$0")"
device=${1:-cuda} python=${PYTHON:-python3}
torch=${LIBTORCH:-$("$python" -c 'import importlib.util as u; print(u.find_spec("torch").submodule_search_locations[0])')}
output_directory=$(mktemp -d)
trap 'rm -rf "$output_directory"' EXIT
run_program() { LD_LIBRARY_PATH="$torch/lib:$PWD/lib:${LD_LIBRARY_PATH:-}" "bin/$1" "${@:2}"; }

# Prints the last epoch's frames per second. The clips are listed `copies` times to lengthen the epoch.
train_recipe() {
    local recipe=$1 epochs=$2 copies=$3 data=()
    for ((copy = 0; copy < copies; copy++)); do data+=(--train clips); done
    run_program lipread-train fit "models/$recipe.toml" "${data[@]}" --hold-out 0 --epochs "$epochs" --cache cache \
        --device "$device" --out "$output_directory/$recipe" >"$output_directory/log" 2>&1 ||
        { cat "$output_directory/log" >&2; return 1; }
    grep -oE '[0-9]+ frames (a|per) second' "$output_directory/log" | tail -1 | cut -d ' ' -f 1
}

recipes=(grid grid-lfs grid-words grid-conformer) models=(grid grid-lfs grid-words models/grid-conformer.safetensors)
[ -n "${QUICK:-}" ] || recipes+=(lrw) models+=("$output_directory/lrw")
for recipe in "${recipes[@]}"; do
    train_recipe "$recipe" 1 1 >/dev/null
    echo "$recipe: trains on $device"
done
run_program device-check agree "$device" "${models[@]}"
[ -z "${QUICK:-}" ] || { run_program device-check audio "$device"; exit; }
run_program device-check audio "$device" --full-size

if ! "$python" -c 'import torch' 2>/dev/null; then
    echo "$python has no PyTorch, so there is nothing to compare with"
    python=true
fi
echo
echo "Frames per second: inference on 32 streams (lipread, PyTorch), and training (lipread, PyTorch)"
for recipe in grid grid-lfs grid-words lrw; do
    model=$([ "$recipe" = lrw ] && echo "$output_directory/lrw" || echo "$recipe")
    printf '%-12s %9s %9s %9s %9s\n' "$recipe" \
        "$(run_program device-check time "$device" "$model")" \
        "$("$python" baseline/batches.py "models/$recipe.toml" --device "$device")" \
        "$(train_recipe "$recipe" 2 "$([ "$device" = cpu ] && echo 10 || echo 100)")" \
        "$("$python" baseline/training.py "models/$recipe.toml" --device "$device" --tuned)"
done
# A live stream with a moving head needs 25 frames, two mesh calls and at most one detection per second.
{ run_program device-check time "$device" && run_program device-check time "$device" grid; } | paste -s | awk '{
    printf "\nCalls per second: face detector %d, face mesh %d\n", $1, $2
    printf "That is the inference load of %d live grid streams\n", 1 / (1 / $1 + 2 / $2 + 25 / $3) }'
