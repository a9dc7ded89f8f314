//! Two hours of real clips through all three elements: memory, WER and timing error over time.

use std::time::Duration;

use support::TempDirectory;
use support::clips::{concatenate_clips, list_clips};
use support::commands::{create_command, run_successfully};
use support::pipeline::{Pipeline, describe_decoder};
use support::words::{compute_timing_errors, compute_token_wer, get_texts, parse_json_lines};

const LOOP_COUNT: usize = 25;

fn get_resident_megabytes() -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find(|line| line.starts_with("VmRSS")).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() / 1024.0
}

fn main() {
    let data_directory = support::get_test_data_directory();
    gst::init().unwrap();
    gstlipread::plugin_register_static().unwrap();
    let (directory, model) = (TempDirectory::default(), support::get_benchmark_model_property());
    let input = concatenate_clips(&list_clips(&data_directory.join("grid/val.tsv")), directory.join("val.mp4"));
    let (looped_path, json_path) = (directory.join("long.mp4"), directory.join("words.json"));
    let mut ffmpeg = create_command("ffmpeg");
    ffmpeg.args(["-v", "error", "-stream_loop", &(LOOP_COUNT - 1).to_string(), "-i"]).arg(&input.video);
    run_successfully(ffmpeg.args(["-c", "copy"]).arg(&looped_path));

    let pipeline = Pipeline::new(&format!(
        "{} ! lipcrop ! lipread name=r {model} ! subtitleburn ! fakesink name=video  r.json ! queue ! filesink location={}",
        describe_decoder(&looped_path),
        json_path.display()
    ));
    let (sender, receiver) = std::sync::mpsc::channel();
    for iteration in 1..=LOOP_COUNT {
        let sender = sender.clone();
        pipeline.schedule_action("video.sink", input.duration_seconds * iteration as f64 - 1.0, move || {
            sender.send(get_resident_megabytes()).unwrap()
        });
    }
    pipeline.play();
    let megabytes: Vec<_> = (0..LOOP_COUNT).map(|_| receiver.recv_timeout(Duration::from_secs(600)).unwrap()).collect();
    pipeline.run();

    let words = parse_json_lines(&std::fs::read_to_string(json_path).unwrap());
    for iteration in (0..LOOP_COUNT).step_by(6) {
        let shifted = words.iter().map(|word| word.clone().shift_time(-input.duration_seconds * iteration as f64));
        let hypothesis: Vec<_> = shifted.filter(|word| (0.0..input.duration_seconds).contains(&word.start)).collect();
        let wer = compute_token_wer(&get_texts(&input.words), &get_texts(&hypothesis));
        let [start_error, _] = compute_timing_errors(&input.words, &hypothesis).median;
        let minutes = input.duration_seconds * (iteration + 1) as f64 / 60.0;
        println!(
            "minute {minutes:.0}: {:.1} MB, WER {wer:.1}%, starts {:.0} ms off",
            megabytes[iteration],
            start_error * 1000.0
        );
    }
}
