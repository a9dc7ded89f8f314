use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use gst::prelude::*;
use gst::subclass::ElementMetadata;
use gst_base::prelude::*;
use gst_base::subclass::BaseTransformMode;
use gst_base::subclass::prelude::*;
use lipread::compute::Compute;
use lipread::face::{Face, FaceNetworks, FrameFaces, Tracker, TrackerSettings};
use lipread::types::{CropSpec, Rect};
use once_cell::sync::Lazy;
use parking_lot::Mutex;

use crate::live::{self, LoadShedder};
use crate::overlay::{Canvas, CanvasState};
use crate::{get_typed_value, meta, queries};

static CAT: Lazy<gst::DebugCategory> =
    Lazy::new(|| gst::DebugCategory::new("lipcrop", gst::DebugColorFlags::empty(), Some("Face tracking and cropping")));

const DEFAULT_REGION: &str = "0,0,1,1";
/// A larger gap between timestamps resets the tracker, because the identities may have changed.
const MAX_TIMESTAMP_GAP: Duration = Duration::from_secs(3);

#[derive(Clone)]
struct Settings {
    max_faces: u32,
    region: String,
    device: String,
    should_draw: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            max_faces: TrackerSettings::default().max_faces as u32,
            region: DEFAULT_REGION.into(),
            device: "auto".into(),
            should_draw: false,
        }
    }
}

struct State {
    tracker: Tracker,
    canvas_state: CanvasState,
    crops: Arc<[CropSpec]>,
    last_pts: Duration,
    upstream_latency: Option<Duration>,
    load_shedder: LoadShedder,
    /// The values of the previous frame, so that only changes are logged.
    face_ids: Vec<u32>,
    is_shedding: bool,
}

#[derive(Default)]
pub struct LipCrop {
    /// Never held during inference, so that properties do not wait for it.
    settings: Mutex<Settings>,
    /// Locked only by the streaming thread, `start` and `stop`.
    state: Mutex<Option<State>>,
    /// Whether the peers must be queried again for the required crops and the upstream latency.
    needs_reconfigure: AtomicBool,
}

fn parse_region(text: &str) -> Result<Rect> {
    Ok(text.parse()?)
}

impl LipCrop {
    fn query_peers(&self, state: &mut State) {
        let crops: Arc<[CropSpec]> = queries::query_required_crops(self.obj().src_pad()).into();
        if crops != state.crops {
            let descriptions: Vec<_> = crops.iter().map(CropSpec::to_string).collect();
            gst::info!(CAT, imp = self, "Negotiated crops: [{}]", descriptions.join("; "));
        }
        state.crops = crops;
        state.upstream_latency = live::query_live_latency(self.obj().sink_pad());
        gst::debug!(CAT, imp = self, "Crop count {}, upstream latency {:?}", state.crops.len(), state.upstream_latency);
    }

    /// Logs the differences between `faces` and `face_ids`, then updates `face_ids`.
    fn log_face_changes(&self, face_ids: &mut Vec<u32>, faces: &[Face], time: Duration) {
        for id in face_ids.extract_if(.., |id| faces.iter().all(|face| face.id != *id)) {
            gst::info!(CAT, imp = self, "Face {id} lost at {time:.3?}");
        }
        for Face { id, bounds, .. } in faces {
            if !face_ids.contains(id) {
                gst::info!(CAT, imp = self, "Face {id} detected at {time:.3?}, bounds {:.2?}", bounds.to_array());
                face_ids.push(*id);
            }
        }
    }

    fn process_frame(&self, state: &mut State, canvas: &Canvas, buffer: &mut gst::BufferRef) -> Result<()> {
        let element = self.obj();
        if self.needs_reconfigure.swap(false, Ordering::Relaxed) {
            self.query_peers(state);
        }
        let settings = self.settings.lock().clone();
        let time = buffer.pts().map_or(state.last_pts + Duration::from_millis(40), Duration::from);
        if std::mem::replace(&mut state.last_pts, time).abs_diff(time) > MAX_TIMESTAMP_GAP {
            gst::debug!(CAT, imp = self, "Resetting the tracker after a timestamp gap at {time:.3?}");
            state.tracker.reset();
        }
        let running_time = element
            .segment()
            .downcast_ref::<gst::ClockTime>()
            .and_then(|segment| segment.to_running_time(buffer.pts()));
        let lateness = running_time
            .zip(state.upstream_latency)
            .and_then(|(time, upstream)| live::compute_lateness_seconds(element.upcast_ref(), time, upstream));
        let is_shedding = state.load_shedder.should_shed(element.upcast_ref(), lateness);
        if std::mem::replace(&mut state.is_shedding, is_shedding) != is_shedding {
            let transition = if is_shedding { "started" } else { "stopped" };
            gst::info!(
                CAT,
                imp = self,
                "Load shedding {transition} at {time:.3?}, lateness {:.3} s",
                lateness.unwrap_or(0.0)
            );
        }
        let frame = if is_shedding {
            FrameFaces { specs: state.crops.clone(), faces: Vec::new() }
        } else {
            let start_time = Instant::now();
            let tracker_settings = TrackerSettings {
                max_faces: settings.max_faces as usize,
                region: parse_region(&settings.region)?,
                crops: state.crops.clone(),
            };
            let frame = gst_video::VideoFrameRef::from_buffer_ref_readable(buffer, &canvas.info)?;
            let faces = state.tracker.track(
                &lipread::video::wrap_frame(&frame, canvas.orientation)?,
                time,
                &tracker_settings,
            )?;
            state.load_shedder.record_work(start_time.elapsed());
            self.log_face_changes(&mut state.face_ids, &faces.faces, time);
            faces
        };
        if settings.should_draw && !frame.faces.is_empty() {
            super::draw::draw_face_boxes(canvas, &frame.faces, buffer)?;
        }
        for face in &frame.faces {
            let pixels = canvas.to_stored_rect(face.bounds.scale_by(canvas.get_display_size()));
            gst_video::VideoRegionOfInterestMeta::add(buffer, "face", pixels.into()).set_id(face.id as i32);
        }
        meta::Faces { frame: Arc::new(frame), shed: is_shedding }.attach(buffer);
        Ok(())
    }
}

#[glib::object_subclass]
impl ObjectSubclass for LipCrop {
    const NAME: &'static str = "GstLipCrop";
    type Type = super::LipCrop;
    type ParentType = gst_base::BaseTransform;
}

impl ObjectImpl for LipCrop {
    fn properties() -> &'static [glib::ParamSpec] {
        static PROPERTIES: Lazy<Vec<glib::ParamSpec>> = Lazy::new(|| {
            vec![
                glib::ParamSpecUInt::builder("max-faces")
                    .nick("Maximum faces")
                    .blurb("Maximum number of faces to track; the largest are kept")
                    .minimum(1)
                    .maximum(64)
                    .default_value(Settings::default().max_faces)
                    .mutable_playing()
                    .build(),
                glib::ParamSpecString::builder("region")
                    .nick("Region")
                    .blurb("Face detection region: x,y,width,height in fractions of the frame")
                    .default_value(DEFAULT_REGION)
                    .mutable_playing()
                    .build(),
                crate::create_device_property(),
                glib::ParamSpecBoolean::builder("draw")
                    .nick("Draw bounding boxes")
                    .blurb("Draw the bounding boxes and id of each tracked face on the frame")
                    .mutable_playing()
                    .build(),
            ]
        });
        &PROPERTIES
    }

    fn set_property(&self, _id: usize, value: &glib::Value, pspec: &glib::ParamSpec) {
        let get_string = |default: &str| {
            get_typed_value::<Option<String>>(value).filter(|text| !text.is_empty()).unwrap_or(default.into())
        };
        match pspec.name() {
            "max-faces" => self.settings.lock().max_faces = get_typed_value(value),
            // In PAUSED or PLAYING, an invalid `region` posts a warning and keeps the previous value.
            "region" => match parse_region(&get_string(DEFAULT_REGION)) {
                Err(error) if self.obj().current_state() >= gst::State::Paused => {
                    let previous = self.settings.lock().region.clone();
                    gst::element_imp_warning!(
                        self,
                        gst::ResourceError::Settings,
                        ("Keeping the region {previous}: {error:#}")
                    );
                }
                _ => self.settings.lock().region = get_string(DEFAULT_REGION),
            },
            "device" => self.settings.lock().device = get_string("auto"),
            _ => self.settings.lock().should_draw = get_typed_value(value),
        }
    }

    fn property(&self, _id: usize, pspec: &glib::ParamSpec) -> glib::Value {
        let settings = self.settings.lock();
        match pspec.name() {
            "max-faces" => settings.max_faces.to_value(),
            "region" => settings.region.to_value(),
            "device" => settings.device.to_value(),
            _ => settings.should_draw.to_value(),
        }
    }
}

impl GstObjectImpl for LipCrop {}

impl ElementImpl for LipCrop {
    fn metadata() -> Option<&'static ElementMetadata> {
        static METADATA: Lazy<ElementMetadata> = Lazy::new(|| {
            ElementMetadata::new(
                "Face tracker",
                "Filter/Analyzer/Video",
                "Tracks faces and crops them for lipread",
                crate::AUTHOR,
            )
        });
        Some(&METADATA)
    }

    fn pad_templates() -> &'static [gst::PadTemplate] {
        static TEMPLATES: Lazy<Vec<gst::PadTemplate>> =
            Lazy::new(|| crate::create_video_templates(&lipread::video::build_video_caps()));
        &TEMPLATES
    }
}

impl BaseTransformImpl for LipCrop {
    const MODE: BaseTransformMode = BaseTransformMode::AlwaysInPlace;
    const PASSTHROUGH_ON_SAME_CAPS: bool = false;
    const TRANSFORM_IP_ON_PASSTHROUGH: bool = false;

    fn start(&self) -> Result<(), gst::ErrorMessage> {
        let settings = self.settings.lock().clone();
        let load_networks = || {
            parse_region(&settings.region)?;
            let compute = Compute::named(&settings.device)?;
            gst::info!(CAT, imp = self, "Starting: device={} selects {compute}", settings.device);
            Ok(FaceNetworks::shared(compute)?)
        };
        let networks = load_networks().map_err(crate::create_settings_error)?;
        *self.state.lock() = Some(State {
            tracker: Tracker::new(networks),
            canvas_state: CanvasState::default(),
            crops: Arc::default(),
            last_pts: Duration::ZERO,
            upstream_latency: None,
            load_shedder: LoadShedder::default(),
            face_ids: Vec::new(),
            is_shedding: false,
        });
        self.needs_reconfigure.store(true, Ordering::Relaxed);
        Ok(())
    }

    fn stop(&self) -> Result<(), gst::ErrorMessage> {
        *self.state.lock() = None;
        gst::info!(CAT, imp = self, "Stopped");
        Ok(())
    }

    fn sink_event(&self, event: gst::Event) -> bool {
        if event.is_serialized()
            && let Some(state) = &mut *self.state.lock()
        {
            state.canvas_state.handle_event(self.obj().sink_pad(), &event);
            match event.view() {
                gst::EventView::Caps(caps) => gst::info!(CAT, imp = self, "Caps: {}", caps.caps()),
                gst::EventView::FlushStop(_) | gst::EventView::StreamStart(_) => {
                    gst::debug!(CAT, imp = self, "Resetting the tracker on {:?}", event.type_());
                    state.tracker.reset();
                }
                _ => {}
            }
        }
        self.parent_sink_event(event)
    }

    fn src_event(&self, event: gst::Event) -> bool {
        if matches!(event.type_(), gst::EventType::Reconfigure | gst::EventType::Latency) {
            self.needs_reconfigure.store(true, Ordering::Relaxed);
        }
        self.parent_src_event(event)
    }

    fn transform_ip(&self, buffer: &mut gst::BufferRef) -> Result<gst::FlowSuccess, gst::FlowError> {
        let mut state = self.state.lock();
        let state = state.as_mut().ok_or(gst::FlowError::Flushing)?;
        let canvas = state.canvas_state.get_canvas()?;
        self.process_frame(state, &canvas, buffer).map_err(|error| {
            gst::element_imp_error!(self, gst::StreamError::Format, ("Face tracking failed: {error:#}"));
            gst::FlowError::Error
        })?;
        Ok(gst::FlowSuccess::Ok)
    }
}
