#!/usr/bin/env bash
# Reruns a paper's ablation at reduced size: trains each variant of a bundled recipe, then
# compares them. After an interruption, a rerun resumes from the checkpoints.
set -euo pipefail
[ $# -eq 3 ] || { echo "Usage: $0 regions|words GRID_DIRECTORY OUTPUT_DIRECTORY" >&2; exit 2; }
study=$1 grid_directory=$(realpath "$2") output_directory=$3
root=$(realpath "$(dirname "$0")/..")
trainer=${LIPREAD_TRAIN:-$root/target/release/lipread-train}
mkdir -p "$output_directory"
cd "$output_directory"

names=()
# add_variant NAME SED_SCRIPT: writes NAME.toml by applying SED_SCRIPT to the reduced base recipe.
add_variant() {
    names+=("$1")
    sed -E "$reduction_script; s/^name = .*/name = \"$1\"/; $2" "$root/models/$base_recipe.toml" >"$1.toml"
}

case $study in
regions)
    base_recipe=grid-lfs
    reduction_script='s/size = 120/size = 72/; s/^epochs = .*/epochs = 8/; s/^pause_frames = .*/pause_frames = 9/
        /^speaker_balance/d; s/^reversed = .*/reversed = 0.05/; s/^babble = .*/babble = 0.03/'
    # Disables verification, whose thresholds were tuned for the full-size model.
    eval_flags=(--min-confidence 0)
    for regions in lip face surrounding lip+face lip+surrounding; do
        add_variant $regions "/region = /{/\"(${regions//+/|})\"/!d}; s/^branch_loss = .*/branch_loss = 0/"
    done
    # Only this variant keeps branch_loss, which the thesis lacks: without it, one of its branches collapses.
    add_variant lip+face+surrounding ""
    ;;
words)
    base_recipe=grid-words
    # Attention learns the word boundaries without supervision, as in the paper.
    reduction_script='s/size = 48/size = 32/; s/channels = 24/channels = 16/; s/^width = .*/width = 96/; s/^epochs = .*/epochs = 8/
        s/^strength = .*/strength = 0.4/; s/^attention_loss = .*/attention_loss = 0/'
    standard='s/hierarchical/standard/' average='s/^consensus = .*/consensus = { kind = "average" }/'
    known_boundaries='s/^known_boundaries = .*/known_boundaries = true/'
    add_variant baseline "$standard; $average"
    add_variant N1 "$standard"
    add_variant N2 "s/hierarchical/pyramidal/; $average"
    add_variant N3 "$average"
    add_variant N4 ""
    add_variant N5 "$standard; $average; $known_boundaries"
    add_variant N6 "$standard; $known_boundaries"
    add_variant N7 "$average; $known_boundaries"
    add_variant N8 "$known_boundaries"
    ;;
*)
    echo "There is no study \"$study\": use regions or words" >&2
    exit 2
    ;;
esac

# The last variant uses every crop, so it fills the cache for all.
"$trainer" prepare "${names[-1]}.toml" "$grid_directory/train.tsv"
# The last epoch is kept, so the evaluation sets take no part in model selection.
for name in "${names[@]}"; do
    [ -e "$name" ] && [ ! -e "$name.checkpoint" ] || echo "$name"
done | xargs -P "${JOBS:-$(nproc)}" -I {} "$trainer" fit {}.toml --train "$grid_directory/train.tsv" --threads 1 --out {}
for list in val unseen; do
    [ -e "$grid_directory/$list.tsv" ] || continue
    printf '\n%s.tsv\n' $list
    [ "$study" != words ] || eval_flags=(--plots "plots-$list")
    "$trainer" eval "${names[@]}" "$grid_directory/$list.tsv" "${eval_flags[@]}"
done
