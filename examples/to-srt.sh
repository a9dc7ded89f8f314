#!/usr/bin/env bash
# Subtitles a video: to-srt.sh VIDEO OUT.srt
source "$(dirname "$0")/common.sh"
parse_file_arguments "$@"

run_pipeline $file_source ! decodebin ! videoconvert ! lipcrop ! lipread ! srtenc ! $file_sink
commit_output
