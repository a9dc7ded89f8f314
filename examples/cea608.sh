#!/usr/bin/env bash
# Adds CEA-608 roll-up captions to the H.264 stream: cea608.sh VIDEO OUT.ts
# It needs tttocea608, which `make closedcaption` builds.
source "$(dirname "$0")/common.sh"
parse_file_arguments "$@"
GST_PLUGIN_PATH+=:$repository/target/closedcaption/debug

run_pipeline $file_source ! decodebin name=d ! videoconvert ! videorate ! video/x-raw,framerate=30000/1001 \
    ! lipcrop ! lipread name=r text-mode=word ! $long_queue ! cccombiner name=cc \
    ! $encoder ! $long_queue ! mpegtsmux name=mux ! $file_sink \
    r.text ! queue ! tttocea608 mode=roll-up2 roll-up-timeout=4000000000 ! closedcaption/x-cea-608,framerate=30000/1001 \
    ! ccconverter ! closedcaption/x-cea-708,format=cc_data ! cc.caption \
    $(describe_audio_branch)
commit_output
