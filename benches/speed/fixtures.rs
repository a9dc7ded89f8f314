//! The benchmark's videos, lists and models, each created on first use.

use std::path::{Path, PathBuf};

use support::TempDirectory;
use support::clips::{concatenate_clips, list_clips};
use support::commands::{create_command, encode_video, run_successfully};

use crate::measure::{create_program_command, measure_usage};

pub const FRAME_RATE: f64 = 25.0;
/// The number of 3 s clips that longer videos loop over.
const CLIP_COUNT: usize = 10;

#[derive(Clone, Copy, Debug)]
pub enum Resolution {
    Small,
    Hd,
    Uhd,
}

#[derive(Default)]
pub struct Fixtures(pub TempDirectory);

pub fn get_recipe_path(name: &str) -> PathBuf {
    support::get_repository_root().join(format!("models/{name}.toml"))
}

pub fn get_list_path(name: &str) -> PathBuf {
    support::get_test_data_directory().join(format!("grid/{name}.tsv"))
}

impl Fixtures {
    fn get_or_create(&self, name: &str, create: impl FnOnce(&Path)) -> PathBuf {
        let path = self.0.join(name);
        if !path.exists() {
            create(&path);
        }
        path
    }

    pub fn get_video(&self, resolution: Resolution, seconds: u32) -> PathBuf {
        let concatenated = self.get_or_create("concatenated.mp4", |path| {
            drop(concatenate_clips(&list_clips(&get_list_path("val"))[..CLIP_COUNT], path.into()))
        });
        let filter = match resolution {
            Resolution::Small => "null",
            Resolution::Hd => "scale=1350:1080,pad=1920:1080:284",
            Resolution::Uhd => "scale=2700:2160,pad=3840:2160:570",
        };
        let options = format!("-vf {filter} -crf 23 -g 75");
        let scaled = self.get_or_create(&format!("{resolution:?}.mp4"), |path| {
            drop(encode_video(&[&concatenated], &options, path.into()))
        });
        self.get_or_create(&format!("{resolution:?}-{seconds}.mp4"), |path| {
            let copy_options = format!("-c copy -frames:v {}", f64::from(seconds) * FRAME_RATE);
            let mut ffmpeg = create_command("ffmpeg");
            run_successfully(
                ffmpeg
                    .args("-v error -stream_loop -1 -i".split(' '))
                    .arg(scaled)
                    .args(copy_options.split(' '))
                    .arg(path),
            );
        })
    }

    /// A directory with the first `count` validation clips and their alignments.
    pub fn get_clip_directory(&self, count: usize) -> PathBuf {
        self.get_or_create(&format!("{count}-clips"), |directory| {
            std::fs::create_dir(directory).unwrap();
            for clip in list_clips(&get_list_path("val")).iter().take(count) {
                for file in [clip.clone(), clip.with_extension("align")] {
                    std::fs::copy(&file, directory.join(file.file_name().unwrap())).unwrap();
                }
            }
        })
    }

    /// Returns `name` for a bundled model, or else the path of a model trained from that recipe for one step.
    pub fn get_model(&self, name: &str) -> String {
        if crate::MODELS.contains(&name) {
            return name.into();
        }
        let train = |path: &Path| _ = measure_usage(&mut self.create_fit_command(name, 2, 1, path));
        self.get_or_create(&format!("{name}.safetensors"), train).display().to_string()
    }

    pub fn create_fit_command(
        &self,
        name: &str,
        clip_count: usize,
        epoch_count: usize,
        output_path: &Path,
    ) -> std::process::Command {
        let mut command = create_program_command("lipread-train");
        command
            .arg("fit")
            .arg(get_recipe_path(name))
            .arg("--train")
            .arg(self.get_clip_directory(clip_count))
            .arg("--out")
            .arg(output_path);
        command
            .args(format!("--epochs {epoch_count} --hold-out 0 --threads 1 --cache").split(' '))
            .arg(self.0.join("cache"));
        command
    }
}
