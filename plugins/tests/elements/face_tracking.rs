//! Face tracking on real video.

use std::collections::BTreeSet;
use std::path::Path;

use gstlipread::meta::Faces;
use support::TempDirectory;
use support::clips::{concatenate_clips, list_clips};
use support::commands::encode_video;
use support::pipeline::describe_decoder;

use crate::*;

/// Returns the track ids in each frame of `video`. `elements` must end with `lipcrop`.
fn collect_track_ids(video: &Path, elements: &str) -> Vec<Vec<u32>> {
    let pipeline = create_pipeline(&format!("{} ! {elements} name=c ! fakesink", describe_decoder(video)));
    let ids = pipeline
        .collect_buffers("c.src", |frame| Faces::read(frame).unwrap().frame.faces.iter().map(|face| face.id).collect());
    pipeline.run();
    std::mem::take(&mut ids.lock())
}

fn count_distinct_ids(frames: &[Vec<u32>]) -> usize {
    frames.iter().flatten().collect::<BTreeSet<_>>().len()
}

#[support::requires(clips)]
#[test]
fn a_scene_cut_ends_a_track_only_when_the_face_changes() {
    let data_directory = support::get_test_data_directory();
    let directory = TempDirectory::default();
    let speakers = ["s1", "s2", "s3", "s4", "s30", "s32", "s11", "s31", "s34", "s26"];
    let clips: Vec<_> = ["train", "unseen", "hard"]
        .iter()
        .flat_map(|list| list_clips(&data_directory.join(format!("grid/{list}.tsv"))))
        .collect();
    let take_two_clips =
        |speaker| clips.iter().filter(move |clip| clip.parent().unwrap().ends_with(speaker)).take(2).cloned();
    let input = concatenate_clips(
        &speakers.into_iter().flat_map(take_two_clips).collect::<Vec<_>>(),
        directory.join("cuts.mp4"),
    );
    let frames = collect_track_ids(&input.video, "lipcrop");
    let ids: Vec<_> = frames.iter().skip(37).step_by(75).map(|ids| ids[0]).collect();
    assert_eq!(ids, (0..10).flat_map(|id| [id, id]).collect::<Vec<_>>());
}

#[support::requires(clips)]
#[test]
fn track_ids_persist_through_head_rotation_and_a_short_occlusion() {
    let data_directory = support::get_test_data_directory();
    for (name, face_count) in [("female", 1), ("male", 1), ("female-and-male", 2)] {
        let frames =
            collect_track_ids(&data_directory.join(format!("faces/head-pose-face-detection-{name}.mp4")), "lipcrop");
        assert_eq!(count_distinct_ids(&frames), face_count, "{name}");
        assert!(frames.iter().filter(|ids| ids.len() == face_count).count() * 10 >= frames.len() * 9, "{name}");
    }
    let directory = TempDirectory::default();
    let occlusion_filter = "-vf drawbox=x=80:y=90:w=160:h=180:c=gray:t=fill:enable='between(t,1,1.8)'";
    let frames = collect_track_ids(
        &encode_video(
            &[&data_directory.join("grid/original/bbaf2n.mpg")],
            occlusion_filter,
            directory.join("occluded.mp4"),
        ),
        "lipcrop",
    );
    assert_eq!([&frames[20], &frames[35], &frames[55]], [&vec![0], &vec![], &vec![0]]);
}

#[support::requires(clips)]
#[test]
fn blurred_faces_in_a_wide_shot_keep_their_ids() {
    let data_directory = support::get_test_data_directory();
    let frames = collect_track_ids(
        &data_directory.join("faces/classroom.mp4"),
        "videoscale ! video/x-raw,width=1920,height=1080 ! lipcrop",
    );
    assert!(count_distinct_ids(&frames) == 4 && frames.iter().flatten().count() >= frames.len() * 3, "{frames:?}");
}

#[support::requires(clips)]
#[test]
fn small_faces_anywhere_in_1080p_are_tracked_up_to_max_faces() {
    let data_directory = support::get_test_data_directory();
    let directory = TempDirectory::default();
    // GRID's faces are about 105 pixels wide, and 48 pixels after scaling.
    let layout =
        "-filter_complex scale=164:132,split=5,xstack=inputs=5:layout=0_0|1756_0|600_480|0_948|1756_948:fill=gray";
    let mosaic =
        encode_video(&[&data_directory.join("grid/original/bbaf2n.mpg")], layout, directory.join("mosaic.mp4"));
    for (elements, face_count) in [("lipcrop", 4), ("lipcrop max-faces=8", 5), ("lipcrop max-faces=1", 1)] {
        let frames = collect_track_ids(&mosaic, elements);
        assert!(
            frames.iter().all(|ids| ids.len() == face_count) && count_distinct_ids(&frames) == face_count,
            "{elements}: {frames:?}"
        );
    }
}
