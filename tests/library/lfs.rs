//! Compares the Lip-Face-Surrounding network and its crops with the thesis.

use std::time::Duration;

use glam::Vec2;
use lipread::compute::Compute;
use lipread::face::{FaceNetworks, Tracker, TrackerSettings};
use lipread::reader::Engine;
use lipread::roi::{SamplingGrid, SimilarityTransform};
use lipread::runtime::to_floats;
use lipread::train::recipe::Recipe;
use lipread::types::{CropSpec, Rect, Region};
use rand::RngExt;

use crate::reference_layers::{ConvolutionConfig, ReferenceModel, Volume, assert_matches_reference, log_softmax};
use crate::streaming::stream_log_probs;

/// Table 1: each convolution's kernel size and padding, and the size of the following max pool.
const TABLE_1_LAYERS: [([usize; 3], [usize; 3], usize); 3] =
    [([3, 6, 6], [1, 2, 2], 2), ([3, 6, 6], [1, 2, 2], 3), ([3, 3, 3], [1, 1, 1], 3)];
const FRAME_COUNT: usize = 5;

#[test]
fn streamed_network_matches_table_1_for_all_regions_and_for_a_subset() {
    for regions in [&[Region::Lip, Region::Face, Region::Surrounding][..], &[Region::Surrounding]] {
        let mut recipe = Recipe::open("grid-lfs").unwrap();
        recipe.crops.retain(|crop| regions.contains(&crop.region));
        let (model, mut rng) =
            (ReferenceModel::with_random_weights(&recipe), crate::create_seeded_generators(1).next().unwrap());
        let engine = Engine::new(&model.0, Compute::EXACT).unwrap();
        let byte_count: usize = engine.crops.iter().map(CropSpec::get_byte_count).sum();
        let clip: Vec<Vec<u8>> = (0..FRAME_COUNT).map(|_| (0..byte_count).map(|_| rng.random()).collect()).collect();

        let forward_branch = |(index, crop): (usize, &CropSpec)| {
            let mut input = recipe.architecture.create_feature_extractor(*crop);
            clip.iter()
                .for_each(|frame| input.push_bytes(CropSpec::split_crops(&engine.crops, frame).nth(index).unwrap()));
            let input = to_floats(&input.take_features(Compute::EXACT).unwrap());
            let mut x =
                Volume::new([FRAME_COUNT, 3, 120, 120], |[t, c, y, x]| input[((t * 120 + y) * 120 + x) * 3 + c].into());
            for (layer, (kernel_size, padding, pool_size)) in TABLE_1_LAYERS.into_iter().enumerate() {
                let config = ConvolutionConfig { kernel_size, padding, stride: 2, dilation: 1 };
                x = model
                    .convolve(&format!("{}.{layer}", crop.region), &x, config)
                    .relu()
                    .max_pool(pool_size, pool_size, 0);
            }
            x
        };
        let features =
            Volume::concatenate_channels(&recipe.crops.iter().enumerate().map(forward_branch).collect::<Vec<_>>());
        assert_eq!(features.shape, [FRAME_COUNT, 96 * regions.len(), 1, 1]);
        let expected = log_softmax(&model.convolve("output", &features, ConvolutionConfig::LINEAR));
        assert_matches_reference(&stream_log_probs(&engine, &clip, || true), &expected.values, "the output");
    }
}

#[test]
fn bundled_model_output_depends_on_every_branch() {
    let engine = crate::streaming::load_engine("grid-lfs");
    let frames = crate::streaming::track_sample(&engine);
    let compute_log_probs = |frozen_branch: Option<usize>| {
        let crop = |frame: usize, index| {
            frames[if frozen_branch == Some(index) { 0 } else { frame }].1.faces[0].crops[index].as_slice()
        };
        stream_log_probs(
            &engine,
            &(20..40).map(|frame| [0, 1, 2, 3].map(|index| crop(frame, index)).concat()).collect::<Vec<_>>(),
            || false,
        )
    };
    let baseline = compute_log_probs(None);
    for branch in 0..3 {
        let difference = support::numeric::max_abs_difference(&compute_log_probs(Some(branch)), &baseline);
        assert!(difference > 0.3, "branch {branch}: {difference}");
    }
}

/// The expected crops are sampled from the bounding boxes of MediaPipe's own landmarks for the clip.
#[support::requires(clips)]
#[test]
fn lip_and_face_crops_match_the_bounding_boxes_of_their_landmarks() {
    const LIP_INDICES: [usize; 12] = [61, 39, 37, 0, 267, 269, 291, 405, 314, 17, 84, 181];
    const FACE_EXTREME_INDICES: [usize; 6] = [234, 454, 105, 334, 152, 148];
    let data_directory = support::get_test_data_directory();
    let reference =
        tch::Tensor::read_safetensors(data_directory.join("reference/face-mesh/landmarks.safetensors")).unwrap();
    let points = to_floats(&reference.iter().find(|(name, _)| name == "s1/bbaf2n").unwrap().1);
    let mut frames = points.as_chunks::<2>().0.chunks(468);

    let crops = [Region::Lip, Region::Face].map(|region| CropSpec { region, size: 120, span: 1.0 });
    let settings = TrackerSettings { crops: crops.into(), ..Default::default() };
    let (mut tracker, mut errors) = (Tracker::new(FaceNetworks::shared(Compute::EXACT).unwrap()), [0.0; 2]);
    let compare = |image: &lipread::roi::Picture, time: Duration| {
        let (points, face) = (frames.next().unwrap(), tracker.track(image, time, &settings)?.faces.remove(0));
        let roll_rotation = SimilarityTransform {
            origin: Vec2::ZERO,
            axis: (Vec2::from(points[263]) - Vec2::from(points[33])).normalize(),
        };
        for ((indices, crop), error) in
            [&LIP_INDICES[..], &FACE_EXTREME_INDICES].into_iter().zip(face.crops).zip(&mut errors)
        {
            let bounds = Rect::bounding_box(
                indices.iter().map(|&index| roll_rotation.inverse().transform_point(points[index].into())),
            );
            let to_box =
                glam::Affine2::from_scale_angle_translation((bounds.get_size() + 4.0) / 120.0, 0.0, bounds.min - 2.0);
            let expected =
                image.sample_rgb(&SamplingGrid::new(roll_rotation.to_affine() * to_box, [120; 2])).into_flattened();
            let sum: f32 = expected.iter().zip(&crop).map(|(a, &b)| (a - f32::from(b)).abs()).sum();
            *error += sum / crop.len() as f32 / 75.0;
        }
        Ok(())
    };
    lipread::video::read_video(&data_directory.join("grid/s1/bbaf2n.mp4"), compare).unwrap();
    assert!(errors.iter().all(|error| (0.01..3.5).contains(error)), "{errors:?}");
}
