//! Degraded copies of a 360x288 GRID video. None uses the trainer's augmentation.

use std::path::{Path, PathBuf};

use glam::Vec2;
use gst_video::{VideoFormat, VideoFrameExt, VideoFrameRef, VideoInfo};
use gstlipread::meta::Faces;
use lipread::types::Rect;
use support::commands::encode_video;
use support::pipeline::{Pipeline, describe_decoder};

const FRAME_SIZE: [u32; 2] = [360, 288];

/// Each degradation's name and ffmpeg options. Empty options select synthetic facial hair.
pub const DEGRADATIONS: [(&str, &str); 5] = [
    ("darkened", "-vf lutyuv=y=16+66*pow(clipval/219-16/219\\,1.4),hue=s=0.3,noise=c0s=3:c0f=t"),
    ("facial hair", ""),
    ("tilted by 20 degrees", "-vf rotate=20*PI/180"),
    ("a 70-pixel face", "-vf scale=240:192"),
    ("compressed hard", "-preset medium -crf 35"),
];

pub fn degrade_video(video: &Path, options: &str, output_path: PathBuf) -> PathBuf {
    if !options.is_empty() {
        return encode_video(&[video], options, output_path);
    }
    gst::init().unwrap();
    gstlipread::plugin_register_static().unwrap();
    let pipeline = Pipeline::new(&format!(
        "{} ! video/x-raw,format=I420 ! lipcrop name=c ! x264enc speed-preset=superfast pass=quant quantizer=16 \
         ! mp4mux ! filesink location={}",
        describe_decoder(video),
        output_path.display()
    ));
    pipeline.add_buffer_probe("c.src", |buffer| {
        let mouths: Vec<_> = Faces::read(buffer).unwrap().frame.faces.iter().map(|face| face.mouth).collect();
        let info = VideoInfo::builder(VideoFormat::I420, FRAME_SIZE[0], FRAME_SIZE[1]).build().unwrap();
        let mut frame = VideoFrameRef::from_buffer_ref_writable(buffer.make_mut(), &info).unwrap();
        let stride = frame.plane_stride()[0] as usize;
        for (y, row) in frame.plane_data_mut(0).unwrap().chunks_exact_mut(stride).enumerate() {
            for (x, luma) in row.iter_mut().enumerate() {
                let point = Vec2::new(x as f32 / FRAME_SIZE[0] as f32, y as f32 / FRAME_SIZE[1] as f32);
                let transmittance: f32 = mouths.iter().map(|mouth| compute_hair_transmittance(point, mouth)).product();
                *luma = (f32::from(*luma) * transmittance) as u8;
            }
        }
    });
    pipeline.run();
    output_path
}

/// The luma gain at `point` under a moustache that reaches the upper lip and a beard around the chin, both with a
/// strand texture.
fn compute_hair_transmittance(point: Vec2, mouth: &Rect) -> f32 {
    let offset = (point - mouth.get_centre()) / mouth.get_size();
    let compute_ellipse_mask =
        |centre: Vec2, radii: Vec2| (5.0 * (1.0 - ((offset - centre) / radii).length())).clamp(0.0, 1.0);
    let moustache = compute_ellipse_mask(Vec2::new(0.0, -0.3 + 0.8 * offset.x * offset.x), Vec2::new(0.45, 0.15));
    let beard = compute_ellipse_mask(Vec2::new(0.0, 0.4), Vec2::new(0.75, 0.8))
        * (1.0 - compute_ellipse_mask(Vec2::ZERO, Vec2::new(0.5, 0.5)));
    let strands = (offset.x * 70.0 + 2.0 * (offset.y * 17.0).sin()).sin();
    1.0 - moustache.max(beard) * (0.58 + 0.12 * strands)
}
