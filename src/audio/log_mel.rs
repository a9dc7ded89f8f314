//! Log-mel features, as NeMo computes them for its FastConformer models.

use tch::Tensor;
use tch::kind::FLOAT_CPU;

use crate::runtime::default_to_one_thread;
use crate::types::{FFT_SIZE, HOP_SAMPLES, PRE_EMPHASIS, SAMPLE_RATE, WINDOW_SAMPLES};

const LOG_GUARD: f64 = 1.0 / (1 << 24) as f64;
const DEVIATION_EPSILON: f64 = 1e-5;

/// Slaney's mel scale is linear below this frequency, and logarithmic above it.
const BREAK_HERTZ: f64 = 1000.0;
const BREAK_MEL: f64 = 15.0;
const MELS_PER_NEPER: f64 = 27.0 / 1.856_297_990_365_626; // 27 / ln(6.4)

/// A log-mel feature extractor.
pub struct LogMel {
    window: Tensor,
    /// `[FFT_SIZE / 2 + 1, bin_count]`
    filterbank: Tensor,
}

fn mel_to_hertz(mel: f64) -> f64 {
    BREAK_HERTZ * if mel < BREAK_MEL { mel / BREAK_MEL } else { ((mel - BREAK_MEL) / MELS_PER_NEPER).exp() }
}

impl LogMel {
    /// Computes the Hann window and a filterbank of `bin_count` mel bins.
    pub fn new(bin_count: usize) -> Self {
        let max_mel = BREAK_MEL + (f64::from(SAMPLE_RATE) / 2.0 / BREAK_HERTZ).ln() * MELS_PER_NEPER;
        let edges: Vec<_> =
            (0..bin_count + 2).map(|index| mel_to_hertz(max_mel * index as f64 / (bin_count + 1) as f64)).collect();
        let frequencies = (0..=FFT_SIZE / 2).map(|index| index as f64 * f64::from(SAMPLE_RATE) / FFT_SIZE as f64);
        // Triangular filters of unit area.
        let weights = frequencies.flat_map(|hertz| {
            edges.array_windows().map(move |&[low, centre, high]| {
                let height = ((hertz - low) / (centre - low)).min((high - hertz) / (high - centre)).max(0.0);
                (height * 2.0 / (high - low)) as f32
            })
        });
        Self {
            window: Tensor::hann_window_periodic(WINDOW_SAMPLES as i64, false, FLOAT_CPU),
            filterbank: Tensor::from_slice(&weights.collect::<Vec<_>>()).view([-1, bin_count as i64]),
        }
    }

    /// Returns `[samples.len() / HOP_SAMPLES, bin_count]`, with each bin standardised over the frames.
    /// `samples` must contain at least two frames.
    #[tracing::instrument(name = "features", level = "debug", skip_all)]
    pub fn compute_features(&self, samples: &[f32]) -> Tensor {
        default_to_one_thread();
        let mut signal = vec![0.0; FFT_SIZE / 2];
        signal.extend(samples.first());
        signal.extend(samples.array_windows().map(|[previous, sample]| sample - PRE_EMPHASIS * previous));
        signal.resize(signal.len() + FFT_SIZE / 2, 0.0);
        let frames = Tensor::from_slice(&signal)
            .slice(0, ((FFT_SIZE - WINDOW_SAMPLES) / 2) as i64, None, 1)
            .unfold(0, WINDOW_SAMPLES as i64, HOP_SAMPLES as i64)
            .narrow(0, 0, (samples.len() / HOP_SAMPLES) as i64);
        let spectrum = (frames * &self.window).fft_rfft(FFT_SIZE as i64, 1, "backward").view_as_real().square();
        let power = spectrum.select(2, 0) + spectrum.select(2, 1);
        let log_mel = (power.matmul(&self.filterbank) + LOG_GUARD).log();
        let centred = &log_mel - log_mel.mean_dim(0, true, None);
        let variance = centred.square().sum_dim_intlist(0, true, None) / (centred.size()[0] - 1) as f64;
        centred / (variance.sqrt() + DEVIATION_EPSILON)
    }
}
