//! The overlay of the `draw` property.

use anyhow::Result;
use gst_video::VideoOverlayComposition;
use lipread::face::Face;
use lipread::types::Rect;

use crate::overlay::{Canvas, add_rectangle};

/// Draws each face's id and the bounding boxes of face and mouth: green if the face has crops, otherwise amber.
pub fn draw_face_boxes(canvas: &Canvas, faces: &[Face], buffer: &mut gst::BufferRef) -> Result<()> {
    let line_width = (canvas.get_display_size().min_element() / 240.0).max(2.0);
    let render_face = |face: &Face| {
        let [bounds, mouth] = [face.bounds, face.mouth].map(|rect| rect.scale_by(canvas.get_display_size()));
        canvas.render_overlay(
            Rect::from_centre_size(bounds.get_centre(), bounds.get_size() + 2.0 * line_width),
            |context| {
                context.set_source_rgb(if face.crops.is_empty() { 1.0 } else { 0.0 }, 0.85, 0.1);
                context.set_line_width(line_width.into());
                add_rectangle(context, bounds);
                add_rectangle(context, mouth);
                context.stroke()?;
                context.set_font_size((line_width * 8.0).into());
                context.move_to((bounds.min.x + line_width * 1.5).into(), (bounds.min.y + line_width * 8.0).into());
                Ok(context.show_text(&face.id.to_string())?)
            },
        )
    };
    let rectangles = faces.iter().map(render_face).collect::<Result<Vec<_>>>()?;
    canvas.blend_composition(&VideoOverlayComposition::new(&rectangles)?, buffer)
}
