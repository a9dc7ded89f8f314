//! Windowing, merging and word timing on real speech, with a small model of Auto-AVSR's architecture.

use support::TempDirectory;
use support::words::{Word, assert_word_times, compute_token_wer, recognize_words};

use crate::*;

fn get_model_property() -> String {
    format!("model={}", support::get_repository_root().join("tests/models/grid-conformer.safetensors").display())
}

/// Returns the WER of `words`. Asserts that they are ordered, with a median timing error of at most 120 ms.
fn score_hypothesis(input: &ConcatenatedVideo, words: &[Word]) -> f64 {
    let words: Vec<_> = words.iter().map(|word| Word { word: word.word.to_lowercase(), ..word.clone() }).collect();
    assert_word_times(&input.words, &words, 0.12);
    assert!(words.is_sorted_by(|a, b| a.end <= b.start + 1e-6));
    compute_token_wer(&support::words::get_texts(&input.words), &support::words::get_texts(&words))
}

#[support::requires(clips)]
#[test]
fn joint_beam_search_transcribes_the_validation_video_in_sentence_case() {
    let input = get_validation_video();
    let words = recognize_words(&input.video, "videoconvert", &get_model_property());
    let wer = score_hypothesis(input, &words);
    assert!(wer <= 15.0, "{wer}");
    let capitalised_count =
        words.iter().filter(|word| ["Bin", "Lay", "Place", "Set"].contains(&word.word.as_str())).count();
    assert!(capitalised_count >= 88 && words.iter().all(|word| word.word != "Blue"), "{capitalised_count}");
}

#[support::requires(clips)]
#[test]
fn short_windows_and_other_decoders_have_a_similar_wer() {
    let data_directory = support::get_test_data_directory();
    let directory = TempDirectory::default();
    let input = concatenate_clips(&list_clips(&data_directory.join("grid/val.tsv"))[..15], directory.join("val.mp4"));
    let measure_wer = |properties: &str| {
        score_hypothesis(
            &input,
            &recognize_words(&input.video, "videoconvert", &format!("{} {properties}", get_model_property())),
        )
    };
    let default_wer = measure_wer("");
    for properties in ["hold-video=always latency=1000", "hold-video=always decoder=beam", "decoder=greedy"] {
        let wer = measure_wer(properties);
        assert!(wer <= default_wer + 8.0, "{properties}: WER {wer}, default {default_wer}");
    }
}

#[support::requires(clips)]
#[test]
fn live_words_are_pushed_within_the_latency() {
    let data_directory = support::get_test_data_directory();
    let directory = TempDirectory::default();
    let input = concatenate_clips(&list_clips(&data_directory.join("grid/val.tsv"))[..3], directory.join("val.mp4"));
    let branch = RECOGNITION_BRANCH.replace("name=r", &format!("name=r {} latency=1500", get_model_property()));
    let pipeline = create_pipeline(&format!("{} ! identity sync=true ! {branch}", describe_decoder(&input.video)));
    let json = pipeline.record_pad("r.json");
    pipeline.run();
    assert!(score_hypothesis(&input, &json.get_words()) <= 25.0);
    // `max-delay` is in stream time, so it does not depend on CPU load.
    assert!(get_stat::<gst::ClockTime>(&pipeline, "max-delay").mseconds() <= 1500);
}

#[support::requires(clips)]
#[test]
fn verification_drops_only_the_sentences_below_the_threshold() {
    let directory = TempDirectory::default();
    let clips = list_clips(&support::get_test_data_directory().join("grid/val.tsv"));
    let input = concatenate_clips(&clips[..3], directory.join("val.mp4"));
    let mut model = lipread::model::Model::open(&get_model_property()["model=".len()..]).unwrap();
    let [unverified, lenient, strict] = [0.0, 2.5, 30.0].map(|threshold| {
        let path = directory.join(&format!("{threshold}.safetensors"));
        model.metadata.decoding.patient_evidence = threshold;
        model.save(&path).unwrap();
        recognize_words(&input.video, "videoconvert", &format!("model={}", path.display()))
    });
    assert!(unverified.len() >= 16 && strict.is_empty(), "{strict:?}");
    assert_eq!(lenient, unverified);
}
