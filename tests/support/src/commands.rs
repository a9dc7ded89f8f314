//! Runs programs as subprocesses, in the environment that a user has.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

/// The timeout that detects a hung command. Benchmarks raise it with `LIPREAD_TIME_LIMIT`.
const DEFAULT_TIMEOUT_SECONDS: &str = "300";

/// The directory into which `make build` writes the plugin and the programs.
pub fn get_build_directory() -> PathBuf {
    std::env::current_exe().unwrap().ancestors().find(|directory| directory.ends_with("release")).unwrap().to_owned()
}

/// Creates a command that finds the plugin through `GST_PLUGIN_PATH`, without cargo's `LD_LIBRARY_PATH`.
pub fn create_command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("timeout");
    command
        .arg("--kill-after=5")
        .arg(std::env::var("LIPREAD_TIME_LIMIT").unwrap_or(DEFAULT_TIMEOUT_SECONDS.into()))
        .arg(program);
    command.env_remove("LD_LIBRARY_PATH").env("G_DEBUG", "fatal-criticals");
    command
        .env("GST_PLUGIN_PATH", get_build_directory())
        .env("GST_REGISTRY", get_build_directory().join("test-registry.bin"));
    command
}

/// Runs `command`, asserts that it succeeds, and returns its standard output.
pub fn run_successfully(command: &mut Command) -> String {
    let result = command.output().unwrap();
    let [stdout, stderr] = [result.stdout, result.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert!(result.status.success(), "{command:?}: {}\n{stdout}{stderr}", result.status);
    stdout
}

/// Runs `command`, asserts that it fails without a crash or timeout, and returns its standard error.
pub fn run_expecting_failure(command: &mut Command) -> String {
    let result = command.output().unwrap();
    let stderr = String::from_utf8_lossy(&result.stderr).into_owned();
    assert!(matches!(result.status.code(), Some(1 | 2 | 255)), "{command:?}: {}\n{stderr}", result.status);
    stderr
}

/// Creates a `gst-launch-1.0` command that decodes `video` into the elements of `downstream`.
pub fn create_launch_command(video: &Path, downstream: &str) -> Command {
    let mut command = create_command("gst-launch-1.0");
    command.args(["-q", "filesrc"]).arg(format!("location={}", video.display()));
    command.args(["!", "decodebin", "!"]).args(downstream.split_whitespace());
    command
}

/// Encodes `inputs` to `output_path` as high-quality H.264 without audio. `options` are for ffmpeg.
pub fn encode_video(inputs: &[&Path], options: &str, output_path: PathBuf) -> PathBuf {
    let mut ffmpeg = create_command("ffmpeg");
    ffmpeg.args(["-v", "error", "-y"]);
    for input in inputs {
        if input.extension() == Some("ffconcat".as_ref()) {
            ffmpeg.args(["-safe", "0"]);
        }
        ffmpeg.arg("-i").arg(input);
    }
    ffmpeg.args("-an -c:v libx264 -preset superfast -crf 16 -pix_fmt yuv420p".split(' '));
    run_successfully(ffmpeg.args(options.split_whitespace()).arg(&output_path));
    output_path
}

/// Converts the subtitles of `file` to SRT with ffmpeg.
pub fn extract_srt(file: &Path) -> String {
    run_successfully(
        create_command("ffmpeg").args(["-v", "error", "-i"]).arg(file).args(["-c:s", "text", "-f", "srt", "-"]),
    )
}
