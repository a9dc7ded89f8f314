//! Voice activity detection, at any recording level.

/// The length of the frame that is scored: 16 ms.
pub const VAD_FRAME_SAMPLES: usize = 256;
/// A frame whose peak is below -80 dBFS is silent.
const SILENCE_PEAK: f32 = 1e-4;
/// Quiet input is amplified towards this peak, by at most `MAX_GAIN`.
const TARGET_PEAK: f32 = 0.3;
const MAX_GAIN: f32 = 30.0;
/// Multiplies `recent_peak` at each frame, for a half-life of 11 s.
const PEAK_DECAY: f32 = 0.999;

/// A streaming voice activity detector with automatic gain control.
pub struct VoiceActivityDetector {
    detector: Box<earshot::Detector>,
    recent_peak: f32,
}

impl Default for VoiceActivityDetector {
    fn default() -> Self {
        Self { detector: earshot::Detector::default_boxed(), recent_peak: 0.0 }
    }
}

impl VoiceActivityDetector {
    /// Returns the probability that the next `frame`, of samples in -1..=1, contains speech.
    pub fn score_frame(&mut self, frame: &[f32; VAD_FRAME_SAMPLES]) -> f32 {
        let peak = frame.iter().fold(0.0, |peak, sample| sample.abs().max(peak));
        self.recent_peak = peak.max(self.recent_peak * PEAK_DECAY);
        let gain = (TARGET_PEAK / self.recent_peak).clamp(1.0, MAX_GAIN);
        let score = self.detector.predict_f32(&frame.map(|sample| sample * gain));
        if peak < SILENCE_PEAK { 0.0 } else { score }
    }
}
