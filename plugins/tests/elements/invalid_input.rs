//! Invalid models, properties and caps, and extreme frame sizes.

use gst::prelude::*;
use lipread::model::{BUNDLED_MODELS, FORMAT_VERSION, Model};
use lipread::nets::Architecture;
use support::TempDirectory;

use crate::*;

#[track_caller]
fn assert_pipeline_error(elements: &str, expected: &str) {
    let errors = create_pipeline(&format!("videotestsrc num-buffers=3 ! {elements} ! fakesink")).try_run();
    assert_one_message_contains(&errors[..1], expected);
}

#[test]
fn an_invalid_model_posts_an_error_with_the_cause() {
    let directory = TempDirectory::default();
    directory.write("truncated", &BUNDLED_MODELS[0].weights[..100_000]);
    let mut newer = Model::open("grid").unwrap();
    newer.metadata.format = FORMAT_VERSION + 1;
    newer.save(&directory.join("newer")).unwrap();
    let mut known_boundaries = Model::open("grid-words").unwrap();
    if let Architecture::Words(config) = &mut known_boundaries.metadata.architecture {
        config.known_boundaries = true;
    }
    known_boundaries.save(&directory.join("known-boundaries")).unwrap();
    for (file, expected) in [
        ("known-boundaries", "does not support streaming"),
        ("missing", "neither a file nor a bundled model"),
        ("truncated", "the file is truncated"),
        ("newer", "upgrade lipread"),
    ] {
        assert_pipeline_error(&format!("lipcrop ! lipread model={}", directory.join(file).display()), expected);
    }
}

#[test]
fn invalid_properties_post_errors_with_the_cause() {
    assert_pipeline_error("lipcrop ! lipread device=cuda:99", "CUDA device 99 is not available");
    assert_pipeline_error("lipcrop device=cuda:99", "CUDA device 99 is not available");
    assert_pipeline_error("lipcrop device=tpu", "unknown device");
    assert_pipeline_error("lipcrop region=0,0,640,480", "invalid region");
    assert_pipeline_error("lipcrop ! lipread decoder=joint", "has no attention decoder");
    assert_pipeline_error("lipcrop ! lipread language-model=missing.arpa", "cannot read missing.arpa");
    assert_pipeline_error("lipread", "put lipcrop");
}

#[test]
fn a_frame_above_the_size_limit_fails_negotiation() {
    // The caps are set after linking, which would otherwise fail first.
    let pipeline = create_pipeline("videotestsrc num-buffers=1 ! capsfilter name=size ! lipcrop name=c ! fakesink");
    pipeline.get_element("size").set_property_from_str("caps", "video/x-raw,width=8200,height=64");
    let frames = pipeline.collect_buffers("c.sink", |_| ());
    assert_one_message_contains(&pipeline.try_run()[..1], "not-negotiated");
    assert!(frames.lock().is_empty());
}

#[test]
fn odd_and_extreme_frame_sizes_pass_in_every_pixel_format() {
    let pad = create_pipeline("lipcrop name=c ! fakesink").get_pad("c.sink");
    let formats = pad.pad_template_caps().structure(0).unwrap().get::<gst::List>("format").unwrap();
    let sizes = [(16, 16), (17, 19), (8192, 17), (19, 8192)].into_iter().cycle();
    for (format, (width, height)) in formats.iter().zip(sizes) {
        let caps = format!("video/x-raw,format={},width={width},height={height}", format.get::<&str>().unwrap());
        let pipeline =
            create_pipeline(&format!("videotestsrc num-buffers=2 pattern=snow ! {caps} ! {RECOGNITION_BRANCH}"));
        pipeline.run();
        assert_eq!(get_stat::<u64>(&pipeline, "frames"), 2);
    }
}
