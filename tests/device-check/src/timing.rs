//! Wall-clock throughput of many streams, each on its own thread as in a pipeline.

use std::sync::Barrier;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use lipread::compute::Compute;
use lipread::face::FaceNetworks;
use lipread::reader::{DEFAULT_CHUNK_FRAMES, Engine, NetworkStream};
use lipread::types::Rect;

use crate::{footage, run_in_parallel};

/// Frames per second, from crops in host memory to probabilities in host memory.
pub fn measure_model_throughput(name: &str, compute: Compute, stream_count: usize, duration: Duration) -> Result<f64> {
    let engine = &*Engine::shared(name, compute)?;
    let crops = footage::collect_crops(engine, &footage::track_faces(engine, Compute::EXACT)?);
    let call_rate = measure_call_rate(stream_count, duration, || {
        let (mut stream, mut crops) = (NetworkStream::new(engine), crops.iter().cycle());
        move || {
            for crop in crops.by_ref().take(DEFAULT_CHUNK_FRAMES) {
                stream.push(engine, crop);
            }
            stream.run_inference(engine, false);
        }
    });
    Ok(call_rate * DEFAULT_CHUNK_FRAMES as f64)
}

/// Calls per second of the detector and of the mesh, including the resampling of their input.
pub fn measure_face_throughput(compute: Compute, stream_count: usize, duration: Duration) -> Result<[f64; 2]> {
    let (networks, frame) =
        (FaceNetworks::shared(compute)?, footage::render_frames().next().context("the synthetic clip has no frames")?);
    let image = footage::wrap_image(&frame);
    let detect = || networks.get_detector().detect_faces(&image, Rect::UNIT.scale_by(image.get_size()));
    let region = detect().first().context("the detector finds no face")?.compute_search_region();
    Ok([
        measure_call_rate(stream_count, duration, || || drop(detect())),
        measure_call_rate(stream_count, duration, || || drop(networks.get_mesh().detect_landmarks(&image, region))),
    ])
}

/// Calls per second over `duration`, after an equally long warm-up in which cuDNN selects its kernels.
fn measure_call_rate<Call: FnMut()>(
    stream_count: usize,
    duration: Duration,
    create_call: impl Fn() -> Call + Sync,
) -> f64 {
    let warm_up_barrier = Barrier::new(stream_count);
    let run_stream = |_| {
        let mut call = create_call();
        let mut run_for_duration = || {
            let (start_time, mut call_count) = (Instant::now(), 0);
            while call_count < 3 || start_time.elapsed() < duration {
                call();
                call_count += 1;
            }
            (call_count, start_time.elapsed())
        };
        run_for_duration();
        warm_up_barrier.wait();
        run_for_duration()
    };
    let (call_counts, durations): (Vec<u32>, Vec<_>) = run_in_parallel(stream_count, run_stream).into_iter().unzip();
    f64::from(call_counts.iter().sum::<u32>()) / durations.iter().max().map_or(1.0, Duration::as_secs_f64)
}
