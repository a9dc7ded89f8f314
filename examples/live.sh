#!/usr/bin/env bash
# Captions a live MPEG-TS feed that has audio: live.sh udp://127.0.0.1:5000 udp://127.0.0.1:5002
# srt:// addresses work too.
source "$(dirname "$0")/common.sh"
[ $# -eq 2 ] || { echo "usage: $0 FROM_URI TO_URI" >&2; exit 2; }

# Key frame bursts overflow the default socket buffer. vbv-buf-capacity limits the output's bursts for the same reason.
case $1 in udp:*) input_source=(udpsrc "uri=$1" buffer-size=8000000) ;; *) input_source=("$1") ;; esac

exec gst-launch-1.0 -e --no-position "${input_source[@]}" ! $long_queue ! tsdemux name=d latency=200 \
    d. ! 'video/x-h264;video/x-h265;video/mpeg' ! $long_queue ! decodebin ! videoconvert \
    ! lipcrop ! lipread ! subtitleburn ! queue \
    ! videoconvert ! x264enc tune=zerolatency speed-preset=ultrafast bitrate=8000 vbv-buf-capacity=80 key-int-max=50 \
    ! h264parse ! $long_queue ! mpegtsmux name=mux alignment=7 ! "$2" \
    d. ! 'audio/mpeg;audio/x-ac3' ! $long_queue ! parsebin ! mux.
