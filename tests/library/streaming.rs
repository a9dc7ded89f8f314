//! Streaming inference gives the same output as inference on a whole clip.

use std::sync::Arc;
use std::time::Duration;

use lipread::compute::Compute;
use lipread::face::{FaceNetworks, FrameFaces, Tracker, TrackerSettings};
use lipread::model::{BUNDLED_MODELS, Model};
use lipread::nets::{NetworkOutput, StreamingMode};
use lipread::reader::{Engine, NetworkStream, Reader, ReaderSettings, Word};
use lipread::runtime::to_floats;
use lipread::types::CropSpec;
use rand::RngExt;
use support::numeric::max_abs_difference;

use crate::create_seeded_generators;

pub fn load_engine(model: &str) -> Arc<Engine> {
    Arc::new(Engine::new(&Model::open(model).unwrap(), Compute::EXACT).unwrap())
}

pub fn track_sample(engine: &Engine) -> Vec<(Duration, FrameFaces)> {
    let mut tracker = Tracker::new(FaceNetworks::shared(Compute::EXACT).unwrap());
    let settings = TrackerSettings { crops: engine.crops.as_slice().into(), ..Default::default() };
    let mut frames = Vec::new();
    lipread::video::read_video(&support::get_sample_path(), |image, time| {
        frames.push((time, tracker.track(image, time, &settings)?));
        Ok(())
    })
    .unwrap();
    frames
}

pub fn transcribe_sample(model: &Model) -> String {
    let engine = Arc::new(Engine::new(model, Compute::EXACT).unwrap());
    let mut reader = Reader::new(engine.clone(), ReaderSettings::default());
    let mut words: Vec<_> =
        track_sample(&engine).iter().flat_map(|(time, frame)| reader.push(*time, frame).unwrap()).collect();
    words.extend(reader.finish().unwrap());
    lipread::tokenizer::text::join_words(words.iter().map(|word| word.text.as_str()))
}

fn flatten_log_probs(output: Option<NetworkOutput>) -> Vec<f32> {
    output.map_or(Vec::new(), |output| to_floats(&output.log_probs))
}

/// Returns the `[frames, tokens]` log-probabilities of `crops`. Inference runs after each frame for
/// which `should_run` returns true, and at the end.
pub fn stream_log_probs(engine: &Engine, crops: &[Vec<u8>], mut should_run: impl FnMut() -> bool) -> Vec<f32> {
    let (mut network, mut output) = (NetworkStream::new(engine), Vec::new());
    for crop in crops {
        network.push(engine, crop);
        if should_run() {
            output.extend(flatten_log_probs(network.run_inference(engine, false)));
        }
    }
    output.extend(flatten_log_probs(network.run_inference(engine, true)));
    output
}

fn assert_output_is_independent_of_chunking(compute: Compute) {
    for bundled in BUNDLED_MODELS {
        let engine = Engine::new(&Model::open(bundled.name).unwrap(), compute).unwrap();
        let crops: Vec<_> = track_sample(&engine).iter().map(|(_, frame)| frame.faces[0].crops.concat()).collect();
        for mut rng in create_seeded_generators(12) {
            let length = if rng.random() { rng.random_range(1..14) } else { rng.random_range(14..60) };
            let clip = &crops[rng.random_range(0..crops.len() - length)..][..length];
            let run_probability = [1.0, 0.5, 0.2, 0.05][rng.random_range(0..4)];
            let expected = stream_log_probs(&engine, clip, || false);
            let actual = stream_log_probs(&engine, clip, || rng.random_bool(run_probability));
            assert_eq!(expected.len(), length * engine.metadata.output_count());
            let error = max_abs_difference(&actual, &expected);
            assert!(error < 1e-3, "{} on {compute}, {length} frames: error {error}", bundled.name);
        }
    }
}

#[test]
fn fp32_output_is_independent_of_chunking() {
    assert_output_is_independent_of_chunking(Compute::EXACT);
}

#[test]
fn int8_output_is_independent_of_chunking() {
    assert_output_is_independent_of_chunking(Compute::named("cpu").unwrap());
}

#[test]
fn output_is_delayed_by_the_declared_look_ahead() {
    for (model, look_ahead) in [("grid", 9), ("grid-lfs", 3), ("grid-words", 16)] {
        let engine = load_engine(model);
        assert_eq!(
            engine.metadata.architecture.as_config().get_streaming_mode(),
            StreamingMode::Incremental { look_ahead_frames: look_ahead }
        );
        let mut network = NetworkStream::new(&engine);
        for frame_index in 0..20 {
            network.push(&engine, &vec![0; engine.crops.iter().map(CropSpec::get_byte_count).sum()]);
            let frame_count =
                flatten_log_probs(network.run_inference(&engine, false)).len() / engine.metadata.output_count();
            assert_eq!(frame_count, usize::from(frame_index >= look_ahead));
        }
    }
}

#[test]
fn words_are_independent_of_chunk_frames_and_never_start_before_the_watermark() {
    let engine = load_engine("grid");
    let frames = track_sample(&engine);
    let transcribe = |chunk_frames| {
        let mut reader = Reader::new(engine.clone(), ReaderSettings { chunk_frames, ..Default::default() });
        let mut words: Vec<Word> = Vec::new();
        for (time, frame) in &frames {
            let watermark = reader.get_watermark();
            words.extend(
                reader.push(*time, frame).unwrap().into_iter().inspect(|word| assert!(word.start >= watermark)),
            );
        }
        words.extend(reader.finish().unwrap());
        words.into_iter().map(|word| (word.text, word.start, word.end)).collect::<Vec<_>>()
    };
    let expected = transcribe(usize::MAX);
    assert_eq!(
        expected.iter().map(|(text, ..)| text.as_str()).collect::<Vec<_>>().join(" "),
        presenter::SAMPLE_SENTENCES.join(" ")
    );
    for chunk_frames in [1, 3, 12, 50] {
        assert_eq!(transcribe(chunk_frames), expected);
    }
}

#[test]
fn inference_is_skipped_for_a_motionless_face() {
    let engine = load_engine("grid");
    let (_, frame) = &track_sample(&engine)[30];
    let mut reader = Reader::new(engine, ReaderSettings::default());
    for index in 0..250 {
        assert_eq!(reader.push(Duration::from_millis(40) * index, frame).unwrap(), []);
    }
    assert_eq!(reader.take_inference_frame_count(), 0);
}
