//! Checks that a device agrees with fp32 on the CPU, and times networks on it.
//! The input is rendered, so no video decoder is needed.

mod agreement;
mod audio;
mod footage;
mod timing;

use std::time::Duration;

use anyhow::Result;
use clap::Parser;
use lipread::compute::Compute;
use lipread::runtime::catch_torch_panic;

#[derive(Parser)]
enum Command {
    /// Compares the face networks and each model with fp32 on the CPU, with streams batched as on a GPU.
    Agree { device: String, models: Vec<String> },
    /// Compares and times the audio model, with seeded weights.
    Audio {
        device: String,
        /// Use the size of the published model instead of a tiny one.
        #[arg(long)]
        full_size: bool,
    },
    /// Prints a model's throughput in frames per second, summed over all streams. Without a model,
    /// prints the calls per second of the face detector and of the face mesh.
    Time {
        device: String,
        model: Option<String>,
        #[arg(long, default_value_t = 32)]
        streams: usize,
        #[arg(long, default_value_t = 2.0)]
        seconds: f64,
    },
}

fn main() -> Result<()> {
    catch_torch_panic(|| match Command::parse() {
        Command::Agree { device, models } => {
            agreement::check_agreement(Compute::named(&device)?.with_batching(true), &models)
        }
        Command::Audio { device, full_size } => {
            audio::check_audio_model(Compute::named(&device)?.with_batching(true), full_size)
        }
        Command::Time { device, model, streams, seconds } => {
            let (compute, duration) = (Compute::named(&device)?, Duration::try_from_secs_f64(seconds)?);
            let rates = match model {
                Some(model) => vec![timing::measure_model_throughput(&model, compute, streams, duration)?],
                None => timing::measure_face_throughput(compute, streams, duration)?.into(),
            };
            rates.iter().for_each(|rate| println!("{rate:.0}"));
            Ok(())
        }
    })
}

/// Calls `run_stream` with each index below `stream_count`, each on its own thread.
fn run_in_parallel<T: Send>(stream_count: usize, run_stream: impl Fn(usize) -> T + Sync) -> Vec<T> {
    std::thread::scope(|scope| {
        let run_stream = &run_stream;
        let threads: Vec<_> = (0..stream_count).map(|stream| scope.spawn(move || run_stream(stream))).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}
