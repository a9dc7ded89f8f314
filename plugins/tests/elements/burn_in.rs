//! Rendering by `subtitleburn`, and by `lipcrop` with `draw=true`.

use glam::Vec2;
use gst::prelude::*;
use gstlipread::meta::Faces;
use lipread::types::Rect;

use crate::*;

/// The bounding box of the pixels that differ between two GRAY8 frames of `width` pixels.
fn find_changed_region(before: &[u8], after: &[u8], width: usize) -> Option<Rect> {
    let differing = before.iter().zip(after).enumerate().filter(|(_, (a, b))| a.abs_diff(**b) > 24);
    let points: Vec<_> =
        differing.map(|(index, _)| Vec2::new((index % width) as f32, (index / width) as f32)).collect();
    (!points.is_empty()).then(|| Rect::bounding_box(points))
}

pub fn copy_pixels(frame: &gst::Buffer) -> Vec<u8> {
    frame.map_readable().unwrap().to_vec()
}

/// Returns three GRAY8 frames of 1 s each, with `text` sent to `text_sink` for the second frame.
fn burn_in_text(text: &str, text_format: &str, video_format: &str, [width, height]: [usize; 2]) -> Vec<Vec<u8>> {
    let pipeline = create_pipeline(&format!(
        "videotestsrc num-buffers=3 pattern=solid-color foreground-color=0xff808080 \
         ! video/x-raw,format={video_format},width={width},height={height},framerate=1/1 ! subtitleburn name=b mode=pop-on \
         ! videoconvert ! video/x-raw,format=GRAY8 ! fakesink name=video  \
         appsrc name=text format=time caps=text/x-raw,format={text_format} ! b.text_sink"
    ));
    let frames = pipeline.collect_buffers("video.sink", copy_pixels);
    let source = pipeline.get_element("text").downcast::<gst_app::AppSrc>().unwrap();
    let mut buffer = gst::Buffer::from_slice(text.to_owned());
    buffer.make_mut().set_pts(gst::ClockTime::SECOND);
    buffer.make_mut().set_duration(gst::ClockTime::SECOND);
    pipeline.play();
    source.push_buffer(buffer).unwrap();
    source.end_of_stream().unwrap();
    pipeline.run();
    std::mem::take(&mut frames.lock())
}

fn measure_caption_bounds(text: &str, text_format: &str, video_format: &str, size: [usize; 2]) -> Rect {
    let frames = burn_in_text(text, text_format, video_format, size);
    assert!(frames[0] == frames[2], "the caption is still rendered after its end time");
    assert!(
        frames[1].iter().any(|luma| *luma > 200) && frames[1].iter().any(|luma| *luma < 60),
        "{text} in {video_format} is not light on dark"
    );
    find_changed_region(&frames[0], &frames[1], size[0])
        .unwrap()
        .scale_by(Vec2::new(size[0] as f32, size[1] as f32).recip())
}

#[test]
fn captions_scale_with_the_frame_and_stay_in_the_safe_area() {
    let safe_area = Rect::new(0.045, 0.045, 0.91, 0.91);
    let [small, large] =
        [[640, 360], [3840, 2160]].map(|size| measure_caption_bounds("one line", "utf8", "I420", size));
    assert!(
        small.compute_iou(large) > 0.85 && (0.07..0.1).contains(&large.get_size().y) && large.min.y > 0.8,
        "{small:?} {large:?}"
    );
    for text in ["far too many words ".repeat(60), "w".repeat(300)] {
        let area = measure_caption_bounds(&text, "utf8", "I420", [360, 640]);
        assert!(safe_area.contains(area.min) && safe_area.contains(area.max), "{area:?}");
    }
}

#[test]
fn caption_bounds_match_across_broadcast_pixel_formats() {
    let expected = measure_caption_bounds("Wide load", "utf8", "I420", [720, 576]);
    for format in ["NV12", "YUY2", "UYVY", "v210", "I420_10LE", "I422_10LE", "P010_10LE", "RGB", "BGRx", "GRAY8"] {
        assert!(
            measure_caption_bounds("Wide load", "utf8", format, [720, 576]).compute_iou(expected) > 0.9,
            "{format}"
        );
    }
}

#[test]
fn utf8_is_rendered_literally_and_pango_markup_is_parsed() {
    let render = |text, format| burn_in_text(text, format, "I420", [640, 360]).remove(1);
    assert!(render("<i>a</i> & b", "utf8") == render("&lt;i&gt;a&lt;/i&gt; &amp; b", "pango-markup"));
    assert!(render("<span>a</span>", "pango-markup") == render("a", "utf8"));
    assert!(render("<i>a", "pango-markup") == render("<i>a", "utf8"));
}

#[test]
fn non_latin_scripts_render_without_missing_glyphs() {
    // A missing glyph renders as a box with its code point. A private-use code point gives the width of that box.
    let measure_width = |text: &str| measure_caption_bounds(text, "utf8", "I420", [1280, 720]).get_size().x;
    for text in ["读唇读唇读唇", "قراءةة", "чтение"] {
        assert!((measure_width(text) - measure_width(&"\u{f8f0}".repeat(6))).abs() > 0.005, "{text}");
    }
}

/// Returns the bounds of the caption and of the mouth in each frame of the sample video, in pixels.
fn burn_in_sample(filter: &str, properties: &str, size: Vec2) -> Vec<(Option<Rect>, Rect)> {
    let pipeline = create_sample_pipeline(&format!(
        "video/x-raw,format=GRAY8 ! {filter} ! lipcrop ! lipread latency=4000 ! subtitleburn name=b {properties} ! fakesink"
    ));
    let [before, after] = ["b.sink", "b.src"].map(|pad| pipeline.collect_buffers(pad, copy_pixels));
    let mouths =
        pipeline.collect_buffers("b.src", move |frame| Faces::read(frame).unwrap().frame.faces[0].mouth.scale_by(size));
    pipeline.run();
    let (before, after, mouths) = (before.lock(), after.lock(), mouths.lock());
    before
        .iter()
        .zip(&*after)
        .map(|(before, after)| find_changed_region(before, after, size.x as usize))
        .zip(mouths.iter().copied())
        .collect()
}

#[test]
fn roll_up_adds_one_word_at_a_time_and_pop_on_shows_the_complete_cue() {
    let words = get_sample_words();
    let measure_widths = |mode| {
        let frames = burn_in_sample("identity", mode, Vec2::new(480.0, 360.0));
        assert!(frames[5].0.is_none());
        [0, 2, 5].map(|index| frames[(words[index].end * 25.0) as usize - 2].0.unwrap().get_size().x)
    };
    let (roll_up_widths, pop_on_widths) = (measure_widths("mode=roll-up"), measure_widths("mode=pop-on"));
    assert!(roll_up_widths[0] < roll_up_widths[1] && roll_up_widths[1] < roll_up_widths[2], "{roll_up_widths:?}");
    assert!(pop_on_widths.iter().all(|width| (width - roll_up_widths[2]).abs() < 3.0), "{pop_on_widths:?}");
}

#[test]
fn captions_avoid_the_mouth_only_with_automatic_position() {
    let overlaps_mouth = |position| {
        let frames = burn_in_sample("videocrop bottom=140", position, Vec2::new(480.0, 220.0));
        assert!(frames.iter().any(|(caption, _)| caption.is_some()));
        frames
            .iter()
            .any(|(caption, mouth)| caption.is_some_and(|caption| caption.intersection(*mouth).get_area() > 0.0))
    };
    assert_eq!(["position=auto", "position=bottom"].map(overlaps_mouth), [false, true]);
}

#[test]
fn a_sink_with_overlay_support_receives_the_meta_and_unmodified_pixels() {
    let pipeline = create_sample_pipeline("lipcrop ! lipread ! subtitleburn name=b ! fakevideosink sync=false");
    let [before, after] = ["b.sink", "b.src"].map(|pad| pipeline.collect_buffers(pad, copy_pixels));
    let overlays =
        pipeline.collect_buffers("b.src", |frame| frame.meta::<gst_video::VideoOverlayCompositionMeta>().is_some());
    pipeline.run();
    assert!(overlays.lock().contains(&true) && *before.lock() == *after.lock());
}

#[test]
fn lipcrop_modifies_pixels_only_if_draw_is_set() {
    for draw in [false, true] {
        let pipeline = create_sample_pipeline("video/x-raw,format=GRAY8 ! lipcrop name=c ! fakesink");
        pipeline.get_element("c").set_property("draw", draw);
        let [before, after] = ["c.sink", "c.src"].map(|pad| pipeline.collect_buffers(pad, copy_pixels));
        let boxes = pipeline
            .collect_buffers("c.src", |frame| frame.meta::<gst_video::VideoRegionOfInterestMeta>().unwrap().rect());
        pipeline.run();
        let (x, y, width, height) = boxes.lock()[9];
        let face = Rect::new(x as f32, y as f32, width as f32, height as f32);
        let drawn = find_changed_region(&before.lock()[9], &after.lock()[9], 480);
        assert_eq!(drawn.map(|drawn| drawn.compute_iou(face) > 0.85), draw.then_some(true));
    }
}
