//! `lipread-train explain`, on the synthetic presenter.

use lipread::compute::Compute;
use lipread::model::Model;
use lipread::reader::Engine;
use lipread::train::data::{Clip, CropCache};
use lipread::train::explain::{Saliency, compute_occlusion_saliency};
use lipread::train::recipe::Recipe;
use lipread::types::{CropSpec, Region};
use support::TempDirectory;
use support::clips::count_frames;
use support::commands::{create_command, encode_video, run_successfully};

use crate::reference_layers::ReferenceModel;

fn create_short_clip(directory: &TempDirectory) -> std::path::PathBuf {
    encode_video(&[&support::get_sample_path()], "-frames:v 45", directory.join("short.mp4"))
}

fn compute_saliency(model: &Model) -> Saliency {
    let directory = TempDirectory::default();
    let cache = CropCache::new(Some(directory.join("cache")), &model.metadata, Compute::EXACT).unwrap();
    let cached = cache.prepare_all_clips(&[Clip::with_transcript(create_short_clip(&directory)).unwrap()]).unwrap();
    compute_occlusion_saliency(&Engine::new(model, Compute::EXACT).unwrap(), &cached[0].crops.open().unwrap()).unwrap()
}

#[test]
fn lips_have_higher_saliency_than_a_corner() {
    let frames = compute_saliency(&Model::open("grid-words").unwrap()).frames;
    let word_frames: Vec<_> = frames.iter().filter(|frame| frame.token == "place").collect();
    let sum_drops = |x: usize, y: usize| word_frames.iter().map(|frame| frame.maps[0].1[y * 48 + x]).sum::<f32>();
    assert!(frames.len() == 45 && word_frames.len() > 3);
    assert!(
        sum_drops(24, 24) > 3.0 * sum_drops(2, 2).abs(),
        "lips: {}, corner: {}",
        sum_drops(24, 24),
        sum_drops(2, 2)
    );
}

#[test]
fn a_region_that_the_network_ignores_has_no_saliency() {
    let mut recipe = Recipe::open("grid-lfs").unwrap();
    recipe.crops = [Region::Lip, Region::Face].map(|region| CropSpec { region, size: 24, span: 1.0 }).into();
    let ReferenceModel(model) = ReferenceModel::with_random_weights(&recipe);
    let _ = model.tensors["output.weight"].narrow(1, 0, 96).zero_();
    let frames = compute_saliency(&model).frames;
    let get_max_drop = |crop_index: usize| {
        let drops: Vec<_> = frames.iter().flat_map(|frame| &frame.maps[crop_index].1).copied().collect();
        support::numeric::max_abs_difference(&drops, &vec![0.0; drops.len()])
    };
    assert!(get_max_drop(0) < 1e-4 && get_max_drop(1) > 1e-2, "{} and {}", get_max_drop(0), get_max_drop(1));
}

#[test]
fn occlusion_is_saved_as_png_or_mp4() {
    let directory = TempDirectory::default();
    let clip = create_short_clip(&directory);
    for (name, frame_count) in [("sheet.PNG", 1), ("video.mp4", 45)] {
        let mut explain = create_command(env!("CARGO_BIN_EXE_lipread-train"));
        explain.args(["explain", "occlusion", "grid"]).arg(&clip).arg("--cache").arg(directory.join("cache"));
        run_successfully(explain.arg("--out").arg(directory.join(name)));
        assert_eq!(count_frames(&directory.join(name)), frame_count);
    }
}
