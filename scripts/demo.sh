#!/usr/bin/env bash
# demo.sh [VIDEO]
# Captions VIDEO, or the two samples, into target/demo, and prints each transcript.
set -euo pipefail
binary_directory=$(dirname "$0")/../target/release output_directory=target/demo

# caption_video VIDEO SUBTITLES BURNT_IN: the last two are names in the output directory.
caption_video() {
    mkdir -p "$output_directory"
    local temp_directory
    temp_directory=$(mktemp -d -p "$output_directory")
    "$binary_directory/lipread-subtitle" --burn --out-dir "$temp_directory" -- "$1" >/dev/null ||
        { rm -r "$temp_directory"; exit 1; }
    mv "$temp_directory"/*.srt "$output_directory/$2"
    mv "$temp_directory"/*.captioned.mp4 "$output_directory/$3"
    rm -r "$temp_directory"
    printf '\nTranscript of %s:\n\n' "$1"
    awk -v RS= -F '\n' '{ text = $3; for (i = 4; i <= NF; i++) text = text " " $i; print "  " substr($2, 1, 12) "  " text }
        END { if (!NR) print "  No words. Without audio, the bundled lip model reads only GRID sentences: see models/grid.md." }' \
        "$output_directory/$2"
    printf '\nWrote %s and %s\n' "$output_directory/$3" "$output_directory/$2"
}

if [ -n "${1:-}" ]; then
    [ -f "$1" ] || { echo "$0: $1 is not a file" >&2; exit 1; }
    caption_video "$1" captions.srt captioned.mp4
    exit
fi
echo "Words from the lips, in a video without audio:"
caption_video examples/drawn-presenter.mp4 captions.srt captioned.mp4
printf '\nWords from the audio:\n'
if "$binary_directory/lipread-train" download >/dev/null; then
    caption_video examples/spoken-presenter.mp4 speech.srt speech.mp4
else
    echo "Skipped examples/spoken-presenter.mp4, because the audio model could not be downloaded."
fi
