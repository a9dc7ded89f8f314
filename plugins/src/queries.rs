//! The custom queries that the elements send to each other.

use gst::prelude::*;
use lipread::caption::CaptionRequirement;
use lipread::types::CropSpec;

const CROPS_QUERY: &str = "lipread-crops";
const TEXT_WAIT_QUERY: &str = "lipread-text-wait";
const CAPTIONS_QUERY: &str = "lipread-captions";

#[derive(Clone, Default, glib::Boxed)]
#[boxed_type(name = "LipreadCropNeeds", allow_name_conflict)]
struct RequiredCrops(Vec<CropSpec>);

/// The crops that the elements downstream of `pad` need.
pub fn query_required_crops(pad: &gst::Pad) -> Vec<CropSpec> {
    let mut query =
        gst::query::Custom::new(gst::Structure::builder(CROPS_QUERY).field("needs", RequiredCrops::default()).build());
    pad.peer_query(&mut query);
    query.structure().and_then(|fields| fields.get::<RequiredCrops>("needs").ok()).unwrap_or_default().0
}

/// Adds `specs` if `query` is a crops query. No element returns true for it, so a `tee` forwards it to every branch.
pub fn append_required_crops(query: &mut gst::QueryRef, specs: impl FnOnce() -> Vec<CropSpec>) {
    let fields = query.structure().filter(|fields| fields.has_name(CROPS_QUERY));
    if let Some(RequiredCrops(mut needs)) = fields.and_then(|fields| fields.get("needs").ok()) {
        for spec in specs() {
            if !needs.contains(&spec) {
                needs.push(spec);
            }
        }
        query.structure_mut().set("needs", RequiredCrops(needs));
    }
}

/// The requirement of the element downstream of `pad` that uses the caption metas, if there is one.
pub fn query_caption_requirement(pad: &gst::Pad) -> Option<CaptionRequirement> {
    let mut query = gst::query::Custom::new(gst::Structure::new_empty(CAPTIONS_QUERY));
    let whole = pad.peer_query(&mut query).then(|| query.structure()?.get("whole").ok())??;
    Some(if whole { CaptionRequirement::WholeCues } else { CaptionRequirement::WordsSoFar })
}

/// Answers `query` if it is a captions query, and returns whether it is.
pub fn answer_caption_query(query: &mut gst::QueryRef, requirement: CaptionRequirement) -> bool {
    let is_captions_query = query.structure().is_some_and(|fields| fields.has_name(CAPTIONS_QUERY));
    if is_captions_query {
        query.structure_mut().set("whole", requirement == CaptionRequirement::WholeCues);
    }
    is_captions_query
}

/// Whether the video thread of `element` is waiting for text. Only `subtitleburn` answers.
pub fn query_text_wait(element: &gst::Element) -> Option<bool> {
    let mut query = gst::query::Custom::new(gst::Structure::new_empty(TEXT_WAIT_QUERY));
    let is_ours = element.factory()?.name() == "subtitleburn";
    (is_ours && element.query(&mut query)).then(|| query.structure()?.get("is-waiting").ok())?
}

/// Answers `query` if it is a text-wait query, and returns whether it is.
pub fn answer_text_wait_query(query: &mut gst::QueryRef, is_waiting: impl FnOnce() -> bool) -> bool {
    let is_text_wait_query = query.structure().is_some_and(|fields| fields.has_name(TEXT_WAIT_QUERY));
    if is_text_wait_query {
        query.structure_mut().set("is-waiting", is_waiting());
    }
    is_text_wait_query
}
