#!/usr/bin/env bash
# Burns captions into a video, and keeps its audio and closed captions: burn-in.sh VIDEO OUT.ts|OUT.mp4
source "$(dirname "$0")/common.sh"
parse_file_arguments "$@"
case ${output_path,,} in *.mp4) muxer=mp4mux ;; *) muxer=mpegtsmux ;; esac

run_pipeline $file_source ! decodebin name=d ! videoconvert ! videoflip video-direction=auto \
    ! lipcrop ! lipread ! subtitleburn \
    ! $encoder ! $long_queue ! $muxer name=mux ! $file_sink \
    $(describe_audio_branch)
commit_output
