//! Blends an overlay into 8-bit YUV frames. GStreamer's blending unpacks and repacks every line of
//! every frame, which at 1080p costs more than recognition.

use anyhow::Result;
use gst_video::prelude::*;
use gst_video::{VideoColorRange, VideoFrameRef, VideoInfo, VideoOverlayFormatFlags, VideoOverlayRectangle};

/// The overlay for one YUV component, at that component's resolution.
struct ComponentOverlay {
    x: usize,
    y: usize,
    width: usize,
    /// Each sample becomes `premultiplied + sample * inverse_alpha / 255`.
    premultiplied: Vec<u8>,
    inverse_alpha: Vec<u8>,
}

pub struct YuvOverlay([ComponentOverlay; 3]);

impl YuvOverlay {
    /// Returns `None` unless `info` is 8-bit YUV without alpha.
    pub fn new(info: &VideoInfo, rectangle: &VideoOverlayRectangle) -> Option<Self> {
        let format = info.format_info();
        (info.is_yuv() && !info.has_alpha() && format.depth().iter().all(|&depth| depth == 8)).then_some(())?;
        let pixels = rectangle.pixels_unscaled_argb(VideoOverlayFormatFlags::PREMULTIPLIED_ALPHA);
        let pixels = pixels.map_readable().ok()?;
        let (left, top, width, height) = rectangle.render_rectangle();
        let [left, top, width, height] = [left as usize, top as usize, width as usize, height as usize];
        let (kr, kb) = info.colorimetry().matrix().kr_kb().unwrap_or((0.299, 0.114));
        let is_full_range = info.colorimetry().range() == VideoColorRange::Range0_255;
        let (black, luma_gain, chroma_gain) =
            if is_full_range { (0.0, 1.0, 0.5) } else { (16.0, 219.0 / 255.0, 112.0 / 255.0) };
        let luma = [kb, 1.0 - kr - kb, kr];
        let compute_chroma_weights = |channel: usize| {
            std::array::from_fn(|index| {
                (f64::from(index == channel) - luma[index]) / (1.0 - luma[channel]) * chroma_gain
            })
        };
        let matrix: [([f64; 3], f64); 3] = [
            (luma.map(|weight| weight * luma_gain), black),
            (compute_chroma_weights(0), 128.0),
            (compute_chroma_weights(2), 128.0),
        ];
        let convert_component = |component: usize| {
            let (shift_x, shift_y) = (format.w_sub()[component], format.h_sub()[component]);
            let ([blue, green, red], offset) = matrix[component];
            let weights = [blue, green, red, offset / 255.0].map(|weight| (weight * 32768.0).round() as i32);
            let (x, y) = (left >> shift_x, top >> shift_y);
            let column_count = ((left + width - 1) >> shift_x) + 1 - x;
            let (mut premultiplied, mut inverse_alpha, mut sums) = (Vec::new(), Vec::new(), vec![[0i32; 2]; width]);
            for (row, pixels) in (top..).zip(pixels.as_chunks::<4>().0.chunks_exact(width)) {
                for (sum, &pixel) in sums.iter_mut().zip(pixels) {
                    let word = u32::from_le_bytes(pixel);
                    let [blue, green, red, alpha] = [0, 8, 16, 24].map(|shift| (word >> shift & 255) as i32);
                    *sum = [
                        sum[0] + blue * weights[0] + green * weights[1] + red * weights[2] + alpha * weights[3],
                        sum[1] + alpha,
                    ];
                }
                if (row + 1) >> shift_y > row >> shift_y || row + 1 == top + height {
                    let (first, rest) = sums.split_at((((x + 1) << shift_x) - left).min(width));
                    let sum_block = |sums: &[[i32; 2]]| sums.iter().fold([0; 2], |a, b| [a[0] + b[0], a[1] + b[1]]);
                    let mut push = |[value, alpha]: [i32; 2]| {
                        premultiplied.push((((value >> (shift_x + shift_y)) + 16384) >> 15).clamp(0, 255) as u8);
                        inverse_alpha.push(255 - (alpha >> (shift_x + shift_y)) as u8);
                    };
                    std::iter::once(first).chain(rest.chunks(1 << shift_x)).for_each(|sums| push(sum_block(sums)));
                    sums.fill([0; 2]);
                }
            }
            ComponentOverlay { x, y, width: column_count, premultiplied, inverse_alpha }
        };
        Some(Self([0, 1, 2].map(convert_component)))
    }

    pub fn blend_into(&self, info: &VideoInfo, buffer: &mut gst::BufferRef) -> Result<()> {
        let (mut frame, format) = (VideoFrameRef::from_buffer_ref_writable(buffer, info)?, info.format_info());
        for (component, overlay) in self.0.iter().enumerate() {
            let (plane, step) = (format.plane()[component], format.pixel_stride()[component] as usize);
            let (stride, start) = (
                frame.plane_stride()[plane as usize] as usize,
                format.poffset()[component] as usize + overlay.x * step,
            );
            let rows = frame.plane_data_mut(plane)?.chunks_mut(stride).skip(overlay.y);
            for (row, (premultiplied, inverse_alpha)) in
                rows.zip(overlay.premultiplied.chunks(overlay.width).zip(overlay.inverse_alpha.chunks(overlay.width)))
            {
                let blend = |(sample, (&premultiplied, &inverse_alpha)): (&mut u8, (&u8, &u8))| {
                    *sample = premultiplied
                        .saturating_add(((u16::from(*sample) * u16::from(inverse_alpha) + 127) / 255) as u8);
                };
                // The compiler vectorises only the loop without `step_by`.
                match step {
                    1 => row[start..].iter_mut().zip(premultiplied.iter().zip(inverse_alpha)).for_each(blend),
                    _ => row[start..]
                        .iter_mut()
                        .step_by(step)
                        .zip(premultiplied.iter().zip(inverse_alpha))
                        .for_each(blend),
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use glam::Vec2;
    use gst_video::VideoFormat::*;
    use lipread::types::Rect;

    use super::*;
    use crate::overlay::Canvas;

    #[test]
    fn blending_matches_gstreamer() {
        gst::init().unwrap();
        for format in [I420, Yv12, Nv12, Y444, Uyvy, Y41b] {
            let canvas =
                Canvas { info: VideoInfo::builder(format, 64, 48).build().unwrap(), orientation: Default::default() };
            let paint = |context: &cairo::Context| {
                context.set_source_rgba(0.9, 0.7, 0.1, 0.8);
                Ok(context.paint()?)
            };
            let rectangle =
                canvas.render_overlay(Rect { min: Vec2::new(8.0, 6.0), max: Vec2::new(64.0, 48.0) }, paint).unwrap();
            let [mut actual, mut expected] =
                [(); 2].map(|()| gst::Buffer::from_mut_slice(vec![100; canvas.info.size()]));
            YuvOverlay::new(&canvas.info, &rectangle).unwrap().blend_into(&canvas.info, actual.make_mut()).unwrap();
            canvas
                .blend_composition(&gst_video::VideoOverlayComposition::new([&rectangle]).unwrap(), expected.make_mut())
                .unwrap();
            let [actual, expected] = [actual, expected].map(|buffer| buffer.map_readable().unwrap().to_vec());
            // The tolerance is needed because GStreamer assumes BT.709 for every frame.
            assert!(
                actual.iter().zip(&expected).all(|(a, b)| a.abs_diff(*b) <= 6 && (*a == 100) == (*b == 100)),
                "{format}"
            );
        }
    }
}
