//! The metas on video frames and text buffers. All are untagged `GstCustomMeta`s, so that converters keep them.

use std::sync::Arc;

use gst::meta::CustomMeta;
use gst::prelude::*;
use lipread::Word;
use lipread::face::FrameFaces;

const FACES_META: &str = "LipreadFacesMeta";
const CAPTION_META: &str = "LipreadCaptionMeta";
const WORDS_META: &str = "LipreadWordsMeta";

/// The `speaker` of a caption or a bus message whose voice has no face.
pub const NO_FACE: u32 = u32::MAX;

pub(crate) fn register() {
    for name in [FACES_META, CAPTION_META, WORDS_META].into_iter().filter(|name| !CustomMeta::is_registered(name)) {
        CustomMeta::register(name, &[]);
    }
}

/// Replaces the meta's fields, adding the meta if the buffer has none.
fn write_meta(buffer: &mut gst::BufferRef, name: &str, fill: impl FnOnce(&mut gst::StructureRef)) {
    if CustomMeta::from_buffer(buffer, name).is_err() {
        CustomMeta::add(buffer, name).expect("the meta is registered");
    }
    if let Ok(mut meta) = CustomMeta::from_mut_buffer(buffer, name) {
        fill(meta.mut_structure());
    }
}

/// The faces that `lipcrop` tracked in a frame.
#[derive(Clone, glib::Boxed)]
#[boxed_type(name = "LipreadFaces", allow_name_conflict)]
pub struct Faces {
    /// Ids, bounding boxes and crops.
    pub frame: Arc<FrameFaces>,
    /// Whether tracking skipped the frame under overload.
    pub shed: bool,
}

impl Faces {
    /// The meta of `buffer`, if it has one.
    pub fn read(buffer: &gst::BufferRef) -> Option<Self> {
        CustomMeta::from_buffer(buffer, FACES_META).ok()?.structure().get("faces").ok()
    }

    pub(crate) fn attach(self, buffer: &mut gst::BufferRef) {
        write_meta(buffer, FACES_META, |fields| fields.set("faces", self));
    }
}

/// One speaker's caption on a frame.
#[derive(Clone, Debug, PartialEq)]
pub struct Caption {
    /// The id of the cue.
    pub cue: u64,
    /// The id of a face, or [`NO_FACE`].
    pub speaker: u32,
    /// The cue's words so far. Lines are joined by newlines.
    pub text: String,
    /// All the cue's recognised words, including those that start after this frame.
    pub whole_text: String,
}

impl Caption {
    /// The captions that `lipread` put on a frame.
    pub fn read(buffer: &gst::BufferRef) -> Vec<Self> {
        let parse = |value: &glib::SendValue| {
            let fields = value.get::<gst::Structure>().ok()?;
            Some(Self {
                cue: fields.get("cue").ok()?,
                speaker: fields.get("speaker").ok()?,
                text: fields.get("text").ok()?,
                whole_text: fields.get("whole-text").ok()?,
            })
        };
        let meta = CustomMeta::from_buffer(buffer, CAPTION_META).ok();
        let captions = meta.and_then(|meta| meta.structure().get::<gst::Array>("captions").ok());
        captions.map_or(Vec::new(), |captions| captions.iter().filter_map(parse).collect())
    }

    /// Sets the captions of a frame, for `subtitleburn` to draw.
    pub fn attach(captions: &[Self], buffer: &mut gst::BufferRef) {
        let describe = |caption: &Self| {
            let fields = gst::Structure::builder("caption").field("cue", caption.cue).field("speaker", caption.speaker);
            fields.field("text", &caption.text).field("whole-text", &caption.whole_text).build().to_send_value()
        };
        write_meta(buffer, CAPTION_META, |fields| {
            fields.set("text", captions.iter().map(|caption| caption.text.as_str()).collect::<Vec<_>>().join("\n"));
            fields.set("captions", captions.iter().map(describe).collect::<gst::Array>());
        });
    }
}

/// The words of a buffer from `lipread`'s `text` or `json` pad.
#[derive(Clone, glib::Boxed)]
#[boxed_type(name = "LipreadWords", allow_name_conflict)]
pub struct Words(pub Vec<Word>);

impl Words {
    /// The meta of `buffer`, if it has one.
    pub fn read(buffer: &gst::BufferRef) -> Option<Self> {
        CustomMeta::from_buffer(buffer, WORDS_META).ok()?.structure().get("words").ok()
    }

    pub(crate) fn attach(self, buffer: &mut gst::BufferRef) {
        write_meta(buffer, WORDS_META, |fields| fields.set("words", self));
    }
}
