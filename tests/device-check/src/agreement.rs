//! Compares a device with [`Compute::EXACT`].

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use lipread::compute::Compute;
use lipread::face::{FaceNetworks, FrameFaces};
use lipread::nets::StreamingMode;
use lipread::reader::{DEFAULT_CHUNK_FRAMES, Engine, NetworkStream, Reader, ReaderSettings};
use lipread::types::Rect;
use tch::{Kind, Tensor};

use crate::{footage, run_in_parallel};

const STREAM_COUNT: usize = 3;
/// In pixels, for a face about 150 pixels wide.
const MAX_LANDMARK_DISTANCE: f32 = 0.5;
/// The limit on the total variation distance between two token distributions, averaged over frames.
const MAX_TOTAL_VARIATION: f32 = 0.05;

pub fn check_agreement(compute: Compute, models: &[String]) -> Result<()> {
    check_face_networks(compute)?;
    models
        .iter()
        .try_for_each(|name| check_model(name, compute).with_context(|| format!("model {name} failed the check")))
}

fn check_face_networks(compute: Compute) -> Result<()> {
    let frame = footage::render_frames().next().context("the synthetic clip has no frames")?;
    let image = footage::wrap_image(&frame);
    let detect_points = |compute| {
        let networks = FaceNetworks::shared(compute)?;
        let detections = networks.get_detector().detect_faces(&image, Rect::UNIT.scale_by(image.get_size()));
        let face = detections.first().context("the detector finds no face")?;
        let mesh = networks
            .get_mesh()
            .detect_landmarks(&image, face.compute_search_region())
            .context("the mesh finds no face")?;
        anyhow::Ok([face.key_points.to_vec(), mesh.points.iter().map(|point| point.truncate()).collect()])
    };
    for (name, (reference, candidate)) in
        ["detector", "mesh"].iter().zip(detect_points(Compute::EXACT)?.iter().zip(detect_points(compute)?))
    {
        ensure!(
            candidate.len() == reference.len(),
            "face {name}: {} points, expected {}",
            candidate.len(),
            reference.len()
        );
        let distances: Vec<_> =
            reference.iter().zip(candidate).map(|(expected, actual)| expected.distance(actual)).collect();
        let distance = compute_max_error(&distances);
        println!("face {name}: points differ by at most {distance:.3} pixels");
        ensure!(distance <= MAX_LANDMARK_DISTANCE, "face {name}: the distance exceeds {MAX_LANDMARK_DISTANCE} pixels");
    }
    Ok(())
}

/// The maximum of the non-negative `errors`. Panics on NaN.
fn compute_max_error(errors: &[f32]) -> f32 {
    support::numeric::max_abs_difference(errors, &vec![0.0; errors.len()])
}

fn check_model(name: &str, compute: Compute) -> Result<()> {
    let (reference, candidate) = (Engine::shared(name, Compute::EXACT)?, Engine::shared(name, compute)?);
    let frames = footage::track_faces(&reference, Compute::EXACT)?;
    let crops = footage::collect_crops(&reference, &frames);
    // Each stream starts at a different frame, so that results delivered to the wrong stream are detected.
    let run_streams =
        |engine| run_in_parallel(STREAM_COUNT, |stream| compute_probabilities(engine, &crops[10 * stream..]));
    let compute_total_variation = |(expected, actual): (Tensor, Tensor)| {
        assert_eq!(actual.size(), expected.size(), "the output shapes differ");
        (expected - actual).abs().sum_dim_intlist(-1, false, None).mean(Kind::Float).double_value(&[]) as f32 / 2.0
    };
    let variations: Vec<_> =
        run_streams(&reference).into_iter().zip(run_streams(&candidate)).map(compute_total_variation).collect();
    let expected = transcribe_frames(&reference, &frames)?;
    let actual = transcribe_frames(&candidate, &footage::track_faces(&candidate, compute)?)?;
    let variation = compute_max_error(&variations);
    println!("{}: total variation {:.2}%; transcript \"{actual}\"", reference.metadata.name, variation * 100.0);
    ensure!(variation <= MAX_TOTAL_VARIATION, "total variation {variation} exceeds {MAX_TOTAL_VARIATION}");
    // A model that was not trained on the presenter has near-ties, which any numerical difference can flip.
    ensure!(expected != footage::SENTENCE || actual == expected, "transcript \"{actual}\", expected \"{expected}\"");
    Ok(())
}

fn compute_probabilities(engine: &Engine, crops: &[Vec<u8>]) -> Tensor {
    let (mut stream, mut outputs) = (NetworkStream::new(engine), Vec::new());
    let is_incremental = engine.metadata.architecture.as_config().get_streaming_mode() != StreamingMode::Segmented;
    for crop in crops {
        if stream.push(engine, crop) == DEFAULT_CHUNK_FRAMES && is_incremental {
            outputs.extend(stream.run_inference(engine, false));
        }
    }
    outputs.extend(stream.run_inference(engine, true));
    Tensor::cat(&outputs.iter().map(|output| output.log_probs.exp()).collect::<Vec<_>>(), 1)
}

fn transcribe_frames(engine: &Arc<Engine>, frames: &[FrameFaces]) -> Result<String> {
    let (mut reader, frame_duration) =
        (Reader::new(engine.clone(), ReaderSettings::default()), engine.metadata.get_frame_duration());
    let mut words = Vec::new();
    for (frame, index) in frames.iter().zip(0..) {
        words.extend(reader.push(frame_duration * index, frame)?);
    }
    words.extend(reader.finish()?);
    Ok(words.iter().map(|word| word.text.to_lowercase()).collect::<Vec<_>>().join(" "))
}
