//! Forwards the library's `tracing` spans to standard error under `RUST_LOG`, and to the debug log under `GST_DEBUG=lipread:6`.

use std::io::Write;

use once_cell::sync::Lazy;
use tracing_subscriber::filter::{EnvFilter, LevelFilter, dynamic_filter_fn};
use tracing_subscriber::fmt::format::FmtSpan;
use tracing_subscriber::prelude::*;

pub static CAT: Lazy<gst::DebugCategory> =
    Lazy::new(|| gst::DebugCategory::new("lipread", gst::DebugColorFlags::empty(), Some("Speech and lip recognition")));

struct GstDebugWriter;

impl Write for GstDebugWriter {
    fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
        gst::log!(CAT, "{}", String::from_utf8_lossy(line).trim_end());
        Ok(line.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

pub fn init() {
    Lazy::force(&CAT);
    let layer = || tracing_subscriber::fmt::layer().with_ansi(false).with_span_events(FmtSpan::CLOSE);
    let rust_log = EnvFilter::builder().with_default_directive(LevelFilter::OFF.into()).from_env_lossy();
    let gst_debug = dynamic_filter_fn(|_, _| CAT.threshold() >= gst::DebugLevel::Log);
    let to_stderr = layer().with_writer(std::io::stderr).with_filter(rust_log).boxed();
    let to_gst = layer().with_timer(()).with_writer(|| GstDebugWriter).with_filter(gst_debug).boxed();
    // An application that links the plugin statically may have its own subscriber.
    let _ = tracing_subscriber::registry().with(vec![to_stderr, to_gst]).try_init();
}
