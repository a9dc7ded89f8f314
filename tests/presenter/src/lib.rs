//! A synthetic presenter who articulates given words: video that the project owns, for its demo and tests.
//!
//! Each letter has a distinct viseme, so recognition is far easier than for a person, and results are no
//! measure of accuracy on real faces.

mod drawing;
mod speech;

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use rand::SeedableRng;
use rand_pcg::Pcg64;

pub use drawing::Appearance;
pub use speech::{Speech, SpokenWord};

pub const FRAME_RATE: u32 = 25;
pub const FRAME_SIZE: [u32; 2] = [480, 360];
/// The transcript of `examples/drawn-presenter.mp4`. The training corpus excludes these sentences.
pub const SAMPLE_SENTENCES: [&str; 3] =
    ["place red at g nine now", "set white with p two soon", "lay green by x four please"];
/// The transcript of the audio in `examples/spoken-presenter.mp4`.
pub const SPOKEN_TEXT: &str = "Good evening, and welcome to the news. Heavy rain has closed the coast road, and the \
    ferry will not sail until the wind drops. What happens next? We will have more after the break.";

/// One presenter's appearance and speech.
pub struct SyntheticClip {
    pub appearance: Appearance,
    pub speech: Speech,
}

impl SyntheticClip {
    /// `seed` determines the colours, the framing and the speaking rate.
    pub fn new(sentences: &[&str], seed: u64) -> Self {
        let mut rng = Pcg64::seed_from_u64(seed);
        Self { appearance: Appearance::sample_random(&mut rng), speech: Speech::new(sentences, &mut rng) }
    }

    /// RGBA frames of [`FRAME_SIZE`], at [`FRAME_RATE`].
    pub fn render_frames(&self) -> impl Iterator<Item = Vec<u8>> {
        let times = (0..(self.speech.duration * FRAME_RATE as f32) as u32)
            .map(|index| (index as f32 + 0.5) / FRAME_RATE as f32);
        times.map(|time| drawing::draw_frame(&self.appearance, self.speech.interpolate_mouth_shape(time), time))
    }

    /// Writes H.264 video with ffmpeg, and the word timings beside it as an `.align` file.
    pub fn save(&self, video: &Path) -> Result<()> {
        let input_options = format!(
            "-v error -y -f rawvideo -pix_fmt rgba -s {}x{} -r {FRAME_RATE} -i -",
            FRAME_SIZE[0], FRAME_SIZE[1]
        );
        let mut ffmpeg = Command::new("ffmpeg")
            .args(input_options.split(' '))
            .args("-pix_fmt yuv420p -c:v libx264 -preset veryfast -crf 24 -threads 1 -bitexact".split(' '))
            .arg(std::path::absolute(video)?)
            .stdin(Stdio::piped())
            .spawn()
            .context("cannot run ffmpeg")?;
        let mut pipe = ffmpeg.stdin.take().context("cannot open the stdin of ffmpeg")?;
        let write_result = self.render_frames().try_for_each(|frame| pipe.write_all(&frame));
        drop(pipe);
        ensure!(ffmpeg.wait()?.success() && write_result.is_ok(), "ffmpeg could not write {}", video.display());
        let format_line =
            |word: &SpokenWord| format!("{:.0} {:.0} {}\n", word.start * 25_000.0, word.end * 25_000.0, word.text);
        let alignment: String = self.speech.words.iter().map(format_line).collect();
        Ok(std::fs::write(video.with_extension("align"), alignment)?)
    }
}
