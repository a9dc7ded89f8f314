#!/usr/bin/env bash
# Trains the bundled model MODEL in its stages, and replaces its file in models. `make model` sets the environment.
# After an interruption, a rerun skips the finished stages and resumes the current one.
set -euo pipefail
cd "$(dirname "$0")/.."
output_directory=target/stages/$MODEL stage_count=0 initial_model=()

# run_stage RECIPE FLAGS...: trains models/RECIPE.toml from the previous stage's weights.
run_stage() {
    output=$output_directory/$((++stage_count)).safetensors
    [[ -f $output && ! -f $output.checkpoint ]] ||
        target/release/lipread-train fit "models/$1.toml" "${@:2}" "${initial_model[@]}" --train "$GRID/train.tsv" \
            --hold-out 0 --same-grammar --threads 1 --credit "$CREDIT" --out "$output"
    initial_model=(--init "$output")
}

# Renders more of the drawn presenter's letters that differ least.
render_letter_pairs() {
    local seed letters=(g h g h p s p m)
    mkdir -p target/drawn-letters
    for seed in {2000..2031}; do
        target/release/presenter say "target/drawn-letters/$seed.mp4" --seed "$seed" \
            "bin blue at ${letters[seed % 8]} one soon" "lay white by ${letters[(seed + 1) % 8]} six again"
    done
}

[ "$MODEL" = grid-lfs ] || target/release/presenter corpus target/drawn
case $MODEL in
grid)
    run_stage grid-first-stage --train target/drawn
    run_stage grid --train target/drawn --negatives "$NEGATIVES"
    target/release/presenter corpus target/drawn-more --clips 400
    render_letter_pairs
    run_stage grid-last-stage --train target/drawn-more --train target/drawn-letters --negatives "$NEGATIVES"
    ;;
grid-words)
    run_stage grid-words --train target/drawn
    run_stage grid-words --train target/drawn --negatives "$NEGATIVES" --epochs 3
    ;;
grid-lfs) run_stage grid-lfs --negatives "$NEGATIVES" ;;
*) echo "MODEL must be grid, grid-lfs or grid-words, got \"$MODEL\"" >&2; exit 2 ;;
esac
mv "$output" "models/$MODEL.safetensors"
rm -r "$output_directory"
