//! Recognition from audio: speed compared with the Python stacks, WER, live delay, start-up time and memory, as
//! Markdown tables. Arguments select tables by name. `LIPREAD_SPEECH_PYTHON` is the interpreter for the baselines.

#[path = "speed/measure.rs"]
#[allow(dead_code, reason = "the speed benchmark uses the rest")]
mod measure;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use gst::prelude::*;
use measure::{
    create_program_command, measure_interleaved, measure_time_to_first_output, measure_usage, print_header, print_row,
};
use support::TempDirectory;
use support::audio::{SAMPLE_RATE, compute_wer, decode_audio, join_utterances, list_utterances, write_with_video};
use support::commands::{create_command, encode_video, run_successfully};
use support::parakeet::{CTC_MODEL, TDT_MODEL};
use support::pipeline::Pipeline;
use support::words::{compute_quantile, get_texts, parse_json_lines};

const STACKS: [&str; 3] = ["transformers", "onnx-runtime", "faster-whisper"];

struct Fixtures {
    directory: TempDirectory,
    utterances: Vec<(PathBuf, String)>,
    /// A real talking head at 640x360.
    video: PathBuf,
}

#[derive(serde::Deserialize)]
struct BaselineResult {
    texts: Vec<String>,
    cpu_seconds: f64,
    audio_seconds: f64,
}

/// The manual's pipeline, with `filter` before both inputs.
fn describe_pipeline(file: &Path, filter: &str, properties: &str, sink: &str) -> String {
    format!(
        "filesrc location={} ! decodebin name=d  d. ! queue ! videoconvert ! {filter} ! lipcrop device=cpu \
         ! lipread name=r device=cpu {properties}  r.json ! {sink}  \
         d. ! queue ! audioconvert ! audioresample ! {filter} ! r.audio_sink",
        file.display()
    )
}

fn create_speech_command(file: &Path, properties: &str) -> Command {
    let mut launch = create_command("gst-launch-1.0");
    launch.arg("-q").args(describe_pipeline(file, "identity", properties, "fdsink sync=false").split_whitespace());
    launch
}

/// Pins `original` to one core, like the baselines: cores that share execution units inflate CPU time.
fn pin_to_one_core(original: &Command) -> Command {
    let mut pinned = Command::new("taskset");
    pinned.args(["-c", "0"]).arg(original.get_program()).args(original.get_args());
    pinned.envs(original.get_envs().filter_map(|(name, value)| Some((name, value?))));
    pinned
}

fn run_baseline(stack: &str, model: &str, utterances: &[(PathBuf, String)]) -> BaselineResult {
    let mut python = create_command(std::env::var_os("LIPREAD_SPEECH_PYTHON").unwrap_or("python3".into()));
    python.current_dir(support::get_repository_root()).args(["benches/baseline/speech.py", stack, "--model", model]);
    python.args(utterances.iter().map(|(path, _)| path)).env("OMP_NUM_THREADS", "1").env("CUDA_VISIBLE_DEVICES", "");
    serde_json::from_str(&run_successfully(&mut python)).unwrap()
}

impl Fixtures {
    /// Returns the file's path, its transcript and its duration in seconds.
    fn write_recording(&self, utterances: &[(PathBuf, String)], max_pause: f64) -> (PathBuf, String, f64) {
        let (samples, text) = join_utterances(utterances, max_pause);
        let path = write_with_video(&samples, &self.video, self.directory.join("recording.mkv"));
        (path, text, samples.len() as f64 / SAMPLE_RATE as f64)
    }

    /// Every stack gets the same speech, without added pauses, which lipread would skip.
    fn compare_speed(&self) {
        let utterances: Vec<_> = self.utterances.iter().step_by(4).cloned().collect();
        let (file, _, seconds) = self.write_recording(&utterances, 0.0);
        let time_command = |command: &Command| measure_usage(&mut pin_to_one_core(command)).cpu_seconds / seconds;
        let time_subtitle = |modality| {
            time_command(
                create_program_command("lipread-subtitle").args(["--overwrite", "--modality", modality]).arg(&file),
            )
        };
        let time_baseline = |index: usize| {
            let result = run_baseline(STACKS[index], TDT_MODEL, &utterances);
            result.cpu_seconds / result.audio_seconds
        };
        let cpu_times = measure_interleaved([
            &|| time_command(&create_speech_command(&file, "")),
            &|| time_command(&support::commands::create_launch_command(&file, "videoconvert ! fakesink")),
            &|| time_subtitle("audio-visual"),
            &|| time_subtitle("audio"),
            &|| time_baseline(0),
            &|| time_baseline(1),
            &|| time_baseline(2),
        ]);
        print_header(&[&format!("{seconds:.0} s of speech"), "CPU seconds per second", "Times that of the pipeline"]);
        let names =
            ["gst-launch-1.0", "Of that, decoding the video", "lipread-subtitle", "lipread-subtitle --modality audio"];
        for (name, cpu_time) in names.iter().chain(&STACKS).zip(cpu_times) {
            print_row(name, [format!("{cpu_time:.3}"), format!("{:.2}", cpu_time / cpu_times[0])]);
        }
    }

    fn compare_accuracy(&self) {
        print_header(&["WER, %", "Ours, joined", "transformers in fp32, each utterance alone"]);
        let (file, reference, _) = self.write_recording(&self.utterances, 2.0);
        for model in [TDT_MODEL, CTC_MODEL] {
            let words =
                parse_json_lines(&run_successfully(&mut create_speech_command(&file, &format!("audio-model={model}"))));
            let hypotheses =
                [get_texts(&words).join(" "), run_baseline(STACKS[0], model, &self.utterances).texts.join(" ")];
            print_row(model, hypotheses.map(|hypothesis| format!("{:.1}", compute_wer(&reference, &hypothesis))));
        }
    }

    fn measure_live_delay(&self) {
        gst::init().unwrap();
        gstlipread::plugin_register_static().unwrap();
        let utterances: Vec<_> = self.utterances.iter().skip(1).step_by(2).cloned().collect();
        let (file, reference, seconds) = self.write_recording(&utterances, 2.0);
        let file_wer = compute_wer(
            &reference,
            &get_texts(&parse_json_lines(&run_successfully(&mut create_speech_command(&file, "")))).join(" "),
        );
        let pipeline = Pipeline::new(&describe_pipeline(&file, "identity sync=true", "text-mode=word", "fakesink"));
        let json = pipeline.record_pad("r.json");
        pipeline.play();
        std::thread::sleep(Duration::from_secs_f64(seconds));
        pipeline.run();
        let delays = json.get_word_delays();
        let stats = pipeline.get_element("r").property::<gst::Structure>("stats");
        print_header(&[
            "Live",
            "Median delay",
            "95%",
            "Longest",
            "WER",
            "WER of the file",
            "Shed frames",
            "Shed audio",
        ]);
        let delays = [0.5, 0.95, 1.0].map(|level| format!("{:.2} s", compute_quantile(delays.clone(), level)));
        let wers = [compute_wer(&reference, &get_texts(&json.get_words()).join(" ")), file_wer]
            .map(|wer| format!("{wer:.1}%"));
        let shed_counts = ["shed-frames", "shed-audio"].map(|name| stats.get::<u64>(name).unwrap().to_string());
        print_row(&format!("{seconds:.0} s"), [&delays[..], &wers, &shed_counts].concat());
    }

    fn measure_first_word(&self) {
        let (file, ..) = self.write_recording(&self.utterances[..4], 2.0);
        let [seconds] = measure_interleaved([&|| measure_time_to_first_output(&mut create_speech_command(&file, ""))]);
        println!("The first word of a file comes after {seconds:.2} s.");
    }

    fn measure_long_file(&self) {
        let speech: Vec<_> = self.utterances.iter().flat_map(|(path, _)| decode_audio(path)).collect();
        let samples: Vec<_> = speech.into_iter().cycle().take(3600 * SAMPLE_RATE).collect();
        let file = write_with_video(&samples, &self.video, self.directory.join("hour.mkv"));
        // A child process inherits its parent's peak resident memory.
        drop(samples);
        let started = Instant::now();
        let measure::ResourceUsage { cpu_seconds, peak_megabytes } =
            measure_usage(create_program_command("lipread-subtitle").arg(file));
        println!(
            "An hour takes {:.0} s, {cpu_seconds:.0} CPU seconds and {peak_megabytes:.0} MB.",
            started.elapsed().as_secs_f64()
        );
    }
}

fn main() {
    let (data_directory, directory) = (support::get_test_data_directory(), TempDirectory::default());
    let options = "-vf scale=640:360 -r 25 -crf 23 -preset medium -t 50";
    let video = encode_video(&[&data_directory.join("speech/nasa_jones.mp4")], options, directory.join("video.mp4"));
    let fixtures = Fixtures { directory, utterances: list_utterances(&data_directory), video };
    measure::print_tables(
        &fixtures,
        &[
            ("stacks", Fixtures::compare_speed),
            ("errors", Fixtures::compare_accuracy),
            ("delay", Fixtures::measure_live_delay),
            ("first-word", Fixtures::measure_first_word),
            ("hour", Fixtures::measure_long_file),
        ],
    );
}
