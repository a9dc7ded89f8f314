# Sourced by the examples: finds the plugin, and runs a pipeline from one file to another.
set -euf -o pipefail
repository=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
export GST_PLUGIN_PATH=${GST_PLUGIN_PATH:-$repository/target/release}

# A queue that buffers a whole cue before a muxer, or the audio for the duration of lipread's latency.
long_queue="queue max-size-time=9000000000 max-size-bytes=0 max-size-buffers=0"

# H.264 at constant quality, in I420 with even dimensions, which every player supports.
encoder="videoconvert ! videoscale ! video/x-raw,format=I420,width=(int)[2,8192,2],height=(int)[2,8192,2]
    ! x264enc speed-preset=veryfast pass=qual quantizer=20 bitrate=50000 ! h264parse"

# Sets $input_path and $output_path from the two arguments. `commit_output` renames $temp_path to $output_path.
parse_file_arguments() {
    [ $# -eq 2 ] || { echo "usage: $0 VIDEO OUT" >&2; exit 2; }
    [ -f "$1" ] || { echo "$0: $1 is not a file" >&2; exit 1; }
    [ ! "$1" -ef "$2" ] || { echo "$0: $2 is the input" >&2; exit 1; }
    # A branch without a stream would never preroll.
    streams=$(ffprobe -v error -show_entries stream=codec_type "file:$1") || exit 1
    [[ $streams == *=video* ]] || { echo "$0: $1 has no video" >&2; exit 1; }
    input_path=$1 output_path=$2 temp_path=$2.$$.part
    trap 'rm -f -- "$temp_path"' EXIT
}

# The files are passed as descriptors, so that no character in their names is parsed as pipeline syntax.
file_source="filesrc location=/dev/fd/3"
file_sink="filesink location=/dev/fd/4"
run_pipeline() {
    gst-launch-1.0 --no-position "$@" 3<"$input_path" 4>"$temp_path" | { grep -A1 -E '^(WARNING|INFO)' >&2 || true; }
}
commit_output() { mv -T -- "$temp_path" "$output_path"; }

# Prints the audio branch from the decoder `d` to the muxer `mux`, if the input has audio.
describe_audio_branch() {
    if [[ $streams == *=audio* ]]; then
        echo "d. ! audio/x-raw ! $long_queue ! audioconvert ! audioresample ! avenc_aac bitrate=192000 ! aacparse ! mux."
    fi
}
