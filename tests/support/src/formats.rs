//! Input video formats, each converted from 360x288 video at 25 fps.

use std::path::{Path, PathBuf};

use crate::TempDirectory;
use crate::commands::{create_command, encode_video, run_successfully};
use crate::words::{Word, recognize_words};

/// Places the video near the bottom right of a black 720p frame.
pub const OFF_CENTRE_FILTER: &str = "videobox left=-800 right=-120 top=-350 bottom=-82";

pub enum InputFormat {
    /// GStreamer elements that convert the decoded video.
    Filter(String),
    /// A function that transcodes the video into a file.
    File(fn(&Path, &TempDirectory) -> PathBuf),
}

impl InputFormat {
    pub fn recognize_words(&self, video: &Path, properties: &str) -> Vec<Word> {
        match self {
            Self::Filter(filter) => recognize_words(video, filter, properties),
            Self::File(transcode) => {
                recognize_words(&transcode(video, &TempDirectory::default()), "videoconvert", properties)
            }
        }
    }
}

pub fn list_formats() -> Vec<(String, InputFormat)> {
    let scale = |caps: &str| format!("videoscale ! video/x-raw,{caps}");
    let scale_square_pixels = |size: &str| scale(&format!("{size},pixel-aspect-ratio=1/1"));
    let filters = [
        // The decoder pads its rows when the sink allows it.
        ("padded strides", "identity".into()),
        ("720x576", scale_square_pixels("width=720,height=576")),
        ("1280x720", scale_square_pixels("width=1280,height=720")),
        ("1920x1080", scale_square_pixels("width=1920,height=1080")),
        ("3840x2160", scale_square_pixels("width=3840,height=2160")),
        ("off-centre in 720p", OFF_CENTRE_FILTER.into()),
        (
            "portrait 720x1280",
            format!("videocrop left=74 right=124 ! {}", scale_square_pixels("width=720,height=1280")),
        ),
        ("720x576 anamorphic", scale("width=720,height=576,pixel-aspect-ratio=64/45")),
        ("1440x1080 anamorphic", scale("width=1440,height=1080,pixel-aspect-ratio=4/3")),
        (
            "576i",
            format!(
                "{} ! videorate ! video/x-raw,framerate=50/1 ! interlace field-pattern=1:1",
                scale_square_pixels("width=720,height=576")
            ),
        ),
        (
            "48-pixel face in 1080p",
            format!(
                "{} ! videobox left=-1300 right=-456 top=-200 bottom=-748",
                scale_square_pixels("width=164,height=132")
            ),
        ),
    ];
    let rates = ["16/1", "24000/1001", "30000/1001", "50/1", "60/1"]
        .map(|rate| (format!("{rate} fps"), format!("videorate ! video/x-raw,framerate={rate}")));
    let pixel_formats = ["I420", "NV12", "YUY2", "UYVY", "v210", "I420_10LE", "I422_10LE", "RGB", "BGRx", "GRAY8"]
        .map(|format| (format.to_owned(), format!("videoconvert ! video/x-raw,format={format}")));
    let files = [
        ("variable rate", InputFormat::File(encode_variable_rate)),
        (
            "rotation tag 90",
            InputFormat::File(|video, directory| encode_rotated(video, directory, "transpose=clock", 90)),
        ),
        (
            "rotation tag 180",
            InputFormat::File(|video, directory| encode_rotated(video, directory, "hflip,vflip", 180)),
        ),
        (
            "rotation tag 270",
            InputFormat::File(|video, directory| encode_rotated(video, directory, "transpose=cclock", 270)),
        ),
        ("size changes every 10 s", InputFormat::File(encode_changing_resolution)),
    ];
    let filters = filters.into_iter().map(|(name, filter)| (name.to_owned(), filter)).chain(rates).chain(pixel_formats);
    let filters = filters.map(|(name, filter)| (name, InputFormat::Filter(filter)));
    filters.chain(files.map(|(name, format)| (name.to_owned(), format))).collect()
}

/// Drops a fifth of the frames, at irregular intervals.
fn encode_variable_rate(video: &Path, directory: &TempDirectory) -> PathBuf {
    encode_video(&[video], "-vf select='mod(n,7)*mod(n+2,13)' -vsync vfr", directory.join("variable.mp4"))
}

/// Rotates `video` with `rotation_filter` and adds the rotation tag that undoes it, as a phone camera does.
pub fn encode_rotated(video: &Path, directory: &TempDirectory, rotation_filter: &str, degrees: u32) -> PathBuf {
    let rotated = encode_video(&[video], &format!("-vf {rotation_filter}"), directory.join("rotated.mp4"));
    let write_tag = |input_options: &str, output_options: &str| {
        let mut ffmpeg = create_command("ffmpeg");
        ffmpeg.args(["-v", "error", "-y"]).args(input_options.split_whitespace()).arg("-i").arg(&rotated);
        run_successfully(
            ffmpeg.args(output_options.split_whitespace()).args(["-c", "copy"]).arg(directory.join("tagged.mp4")),
        );
    };
    // ffmpeg 6 replaced the `rotate` metadata with `-display_rotation`.
    if run_successfully(create_command("ffmpeg").args(["-hide_banner", "-h", "full"])).contains("-display_rotation") {
        write_tag(&format!("-display_rotation {degrees}"), "");
    } else {
        write_tag("", &format!("-metadata:s:v rotate={degrees}"));
    }
    directory.join("tagged.mp4")
}

/// Encodes an H.264 stream that alternates between two resolutions every 10 s, including in mid-word.
fn encode_changing_resolution(video: &Path, directory: &TempDirectory) -> PathBuf {
    let sizes = ["360:288", "720:576"];
    for (index, size) in sizes.iter().enumerate() {
        let options = format!("-vf scale={size} -bf 0 -g 250 -sc_threshold 0 -muxdelay 0 -f segment -segment_time 10");
        encode_video(&[video], &options, directory.join(&format!("{index}-%d.ts")));
    }
    let parts =
        (0..).map_while(|part| std::fs::read(directory.join(&format!("{}-{part}.ts", part % sizes.len()))).ok());
    directory.write("changing.ts", parts.collect::<Vec<_>>().concat())
}
