//! Lip reading as GStreamer elements.
//!
//! ```text
//! gst-launch-1.0 filesrc location=in.mp4 ! decodebin ! videoconvert ! lipcrop ! lipread \
//!     ! subtitleburn ! videoconvert ! autovideosink
//! ```
//!
//! The elements only adapt buffers, events and properties; the `lipread` library does the work.

mod backpressure;
mod blend;
mod lipcrop;
mod lipread;
mod live;
mod logging;
pub mod meta;
mod overlay;
mod queries;
mod subtitleburn;
mod topology;

use gst::prelude::*;

fn plugin_init(plugin: &gst::Plugin) -> Result<(), glib::BoolError> {
    logging::init();
    meta::register();
    gst::Element::register(Some(plugin), "lipcrop", gst::Rank::NONE, lipcrop::LipCrop::static_type())?;
    gst::Element::register(Some(plugin), "lipread", gst::Rank::NONE, lipread::LipRead::static_type())?;
    gst::Element::register(Some(plugin), "subtitleburn", gst::Rank::NONE, subtitleburn::SubtitleBurn::static_type())
}

gst::plugin_define!(
    lipread,
    env!("CARGO_PKG_DESCRIPTION"),
    plugin_init,
    env!("CARGO_PKG_VERSION"),
    "Apache 2.0",
    env!("CARGO_PKG_NAME"),
    env!("CARGO_PKG_NAME"),
    "lipread"
);

const AUTHOR: &str = "The lipread maintainers";

fn create_pad_template(
    name: &str,
    direction: gst::PadDirection,
    presence: gst::PadPresence,
    caps: &gst::Caps,
) -> gst::PadTemplate {
    gst::PadTemplate::new(name, direction, presence, caps).expect("the template is valid")
}

/// The `sink` and `src` templates of an element that forwards video.
fn create_video_templates(src_caps: &gst::Caps) -> Vec<gst::PadTemplate> {
    vec![
        create_pad_template(
            "sink",
            gst::PadDirection::Sink,
            gst::PadPresence::Always,
            &::lipread::video::build_video_caps(),
        ),
        create_pad_template("src", gst::PadDirection::Src, gst::PadPresence::Always, src_caps),
    ]
}

/// GLib has checked the value's type against the property's.
fn get_typed_value<'a, T: glib::value::FromValue<'a>>(value: &'a glib::Value) -> T {
    value.get().expect("the value has the property's type")
}

fn create_device_property() -> glib::ParamSpec {
    glib::ParamSpecString::builder("device")
        .nick("Device")
        .blurb("The inference device: auto, cpu, cuda or cuda:N")
        .default_value("auto")
        .mutable_ready()
        .build()
}

fn to_clock_time(time: std::time::Duration) -> gst::ClockTime {
    time.try_into().unwrap_or(gst::ClockTime::MAX)
}

fn create_settings_error(error: anyhow::Error) -> gst::ErrorMessage {
    gst::error_msg!(gst::ResourceError::Settings, ("{error:#}"))
}
