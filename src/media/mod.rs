//! GStreamer frames and video files as [`Picture`](crate::roi::Picture)s.

#[cfg(feature = "train")]
mod audio;
#[cfg(feature = "train")]
mod encode;
mod file;
mod frame;
mod probe;
mod source;

#[cfg(feature = "train")]
pub(crate) use audio::read_audio;
#[cfg(feature = "train")]
pub(crate) use encode::write_video;
pub use file::read_video;
pub use frame::{MAX_SIDE, build_video_caps, compute_display_size, parse_orientation, wrap_frame};
pub use probe::{StreamKinds, probe_streams};
pub use source::{FileSource, PipelineGuard, has_media_type};
