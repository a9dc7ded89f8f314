#!/usr/bin/env bash
# Subtitles a video for the web: to-webvtt.sh VIDEO OUT.vtt
source "$(dirname "$0")/common.sh"
parse_file_arguments "$@"

run_pipeline $file_source ! decodebin ! videoconvert ! lipcrop ! lipread ! webvttenc ! $file_sink
# webvttenc escapes nothing, and writes no header when there is no text.
sed -i -e '/ --> /!{s/&/\&amp;/g; s/</\&lt;/g; s/>/\&gt;/g}' -- "$temp_path"
[ -s "$temp_path" ] || echo WEBVTT >"$temp_path"
commit_output
