#!/usr/bin/env bash
# Copies a video with its audio and a subtitle track: to-matroska.sh VIDEO OUT.mkv
source "$(dirname "$0")/common.sh"
parse_file_arguments "$@"

run_pipeline $file_source ! decodebin name=d ! videoconvert ! lipcrop ! lipread name=r \
    ! videoflip video-direction=auto ! $encoder ! $long_queue ! matroskamux name=mux ! $file_sink \
    r.text ! queue ! mux.subtitle_0 \
    $(describe_audio_branch)
commit_output
