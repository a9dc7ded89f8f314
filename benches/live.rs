//! Real clips played in real time: the delay from a word's end until `lipread` pushes it, and whether many
//! concurrent streams run without load shedding.

use std::time::Duration;

use gst::prelude::*;
use support::clips::{ConcatenatedVideo, concatenate_clips, list_clips};
use support::pipeline::{Pipeline, describe_decoder};
use support::words::{compute_quantile, compute_token_wer, get_texts};
use support::{TempDirectory, is_benchmark_selected};

fn main() {
    let data_directory = support::get_test_data_directory();
    gst::init().unwrap();
    gstlipread::plugin_register_static().unwrap();
    let directory = TempDirectory::default();
    for (name, list, clip_count, stream_count) in
        [("val", "val", 97, 1), ("unseen", "unseen", 40, 1), ("feeds", "val", 20, 16)]
    {
        if is_benchmark_selected(name) {
            let clips: Vec<_> =
                list_clips(&data_directory.join(format!("grid/{list}.tsv"))).into_iter().take(clip_count).collect();
            println!(
                "{name}, {stream_count} at once: {}",
                measure_live_streams(&concatenate_clips(&clips, directory.join("concatenated.mp4")), stream_count)
            );
        }
    }
}

fn measure_live_streams(input: &ConcatenatedVideo, stream_count: usize) -> String {
    let (source, model) = (describe_decoder(&input.video), support::get_benchmark_model_property());
    let describe_branch = |index| {
        format!(
            "{source} ! identity sync=true ! lipcrop ! lipread name=r{index} text-mode=word {model} ! fakesink \
             r{index}.json ! queue ! fakesink "
        )
    };
    let pipeline = Pipeline::new(&(0..stream_count).map(describe_branch).collect::<String>());
    let recordings: Vec<_> = (0..stream_count).map(|index| pipeline.record_pad(&format!("r{index}.json"))).collect();
    pipeline.play();
    std::thread::sleep(Duration::from_secs_f64(input.duration_seconds));
    pipeline.run();
    let delays: Vec<_> = recordings.iter().flat_map(|recording| recording.get_word_delays()).collect();
    let percent_within_1s = 100.0 * delays.iter().filter(|delay| **delay <= 1.0).count() as f64 / delays.len() as f64;
    let [median, p95, max] = [0.5, 0.95, 1.0].map(|level| compute_quantile(delays.clone(), level));
    let max_wer = compute_quantile(
        recordings
            .iter()
            .map(|recording| compute_token_wer(&get_texts(&input.words), &get_texts(&recording.get_words())))
            .collect(),
        1.0,
    );
    let get_stats = |index| pipeline.get_element(&format!("r{index}")).property::<gst::Structure>("stats");
    let shed_frame_count: u64 =
        (0..stream_count).map(|index| get_stats(index).get::<u64>("shed-frames").unwrap()).sum();
    format!(
        "{percent_within_1s:.1}% within 1 s; median {median:.2} s, 95% {p95:.2} s, all {max:.2} s; \
         worst WER {max_wer:.1}%; {shed_frame_count} frames shed"
    )
}
