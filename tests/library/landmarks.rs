use glam::Vec2;
use lipread::compute::Compute;
use lipread::face::FaceNetworks;
use lipread::types::Rect;
use lipread::video::read_video;

#[support::requires(clips)]
#[test]
fn mean_landmark_error_against_mediapipe_is_at_most_one_pixel() {
    let data_directory = support::get_test_data_directory();
    let networks = FaceNetworks::shared(Compute::EXACT).unwrap();
    let clips =
        tch::Tensor::read_safetensors(data_directory.join("reference/face-mesh/landmarks.safetensors")).unwrap();
    assert_eq!(clips.len(), 3);
    for (clip, expected) in clips {
        let (mut points, mut region) = (Vec::new(), None);
        read_video(&data_directory.join(format!("grid/{clip}.mp4")), |image, _| {
            let detect = || {
                networks.get_detector().detect_faces(image, Rect::UNIT.scale_by(image.get_size()))[0]
                    .compute_search_region()
            };
            let landmarks = networks.get_mesh().detect_landmarks(image, region.unwrap_or_else(detect)).unwrap();
            region = Some(landmarks.compute_search_region());
            points.extend(landmarks.points.iter().map(|point| point.truncate()));
            Ok(())
        })
        .unwrap();
        let expected = lipread::runtime::to_floats(&expected);
        assert_eq!(points.len() * 2, expected.len());
        let distances = points
            .iter()
            .zip(expected.chunks(2))
            .map(|(point, expected_point)| point.distance(Vec2::from_slice(expected_point)));
        let mean_error = distances.sum::<f32>() / points.len() as f32;
        println!("{clip}: {mean_error:.3} px");
        assert!(mean_error <= 1.0, "{clip}: {mean_error} px");
    }
}
