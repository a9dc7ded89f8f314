//! Renders a face from filled ellipses.

use rand::RngExt;
use rand_pcg::Pcg64;
use tiny_skia::{Color, FillRule, Paint, PathBuilder, Pixmap, Rect, Transform};

use crate::FRAME_SIZE;
use crate::speech::MouthShape;

type Rgb = [f32; 3];

pub struct Appearance {
    pub background: Rgb,
    pub skin: Rgb,
    pub hair: Rgb,
    pub jacket: Rgb,
    /// The centre of the head, and half its width, in pixels.
    pub centre: [f32; 2],
    pub radius: f32,
    sway_phase: f32,
}

impl Appearance {
    pub fn sample_random(rng: &mut Pcg64) -> Self {
        let mut sample_colour = |a: Rgb, b: Rgb| {
            let weight: f32 = rng.random();
            std::array::from_fn(|index| a[index] + (b[index] - a[index]) * weight)
        };
        Self {
            background: sample_colour([40.0, 80.0, 140.0], [120.0, 160.0, 170.0]),
            skin: sample_colour([240.0, 200.0, 170.0], [165.0, 115.0, 80.0]),
            hair: sample_colour([25.0, 20.0, 20.0], [110.0, 70.0, 35.0]),
            jacket: sample_colour([30.0, 35.0, 60.0], [120.0, 40.0, 50.0]),
            centre: [rng.random_range(215.0..265.0), rng.random_range(135.0..150.0)],
            radius: rng.random_range(60.0..72.0),
            sway_phase: rng.random_range(0.0..6.0),
        }
    }
}

pub fn draw_frame(appearance: &Appearance, mouth: MouthShape, time: f32) -> Vec<u8> {
    let to_colour = |[red, green, blue]: Rgb| Color::from_rgba8(red as u8, green as u8, blue as u8, 255);
    let mut pixmap = Pixmap::new(FRAME_SIZE[0], FRAME_SIZE[1]).expect("FRAME_SIZE is not zero");
    pixmap.fill(to_colour(appearance.background));
    let compute_sway = |angular_frequency: f32| (time * angular_frequency + appearance.sway_phase).sin();
    let transform = Transform::from_translate(
        appearance.centre[0] + 3.0 * compute_sway(0.9),
        appearance.centre[1] + 1.5 * compute_sway(1.3),
    )
    .pre_rotate(2.0 * compute_sway(0.7))
    .pre_scale(appearance.radius, appearance.radius);
    // Positions and radii are in units of `appearance.radius`.
    let mut fill_ellipse = |x: f32, y: f32, radius_x: f32, radius_y: f32, fill: Rgb| {
        if let Some(path) =
            Rect::from_xywh(x - radius_x, y - radius_y, 2.0 * radius_x, 2.0 * radius_y).and_then(PathBuilder::from_oval)
        {
            let mut paint = Paint::default();
            paint.set_color(to_colour(fill));
            pixmap.fill_path(&path, &paint, FillRule::Winding, transform, None);
        }
    };
    let shade_skin = |weight: f32| appearance.skin.map(|channel| channel * weight);

    fill_ellipse(0.0, 3.3, 2.3, 1.7, appearance.jacket);
    fill_ellipse(0.0, 1.35, 0.48, 0.65, shade_skin(0.8));
    fill_ellipse(0.0, -0.35, 1.12, 1.2, appearance.hair);
    fill_ellipse(0.0, 0.1 + 0.04 * mouth.openness, 1.0, 1.25 + 0.04 * mouth.openness, appearance.skin);
    fill_ellipse(0.0, -1.08, 0.8, 0.3, appearance.hair);
    fill_ellipse(0.0, 0.15, 0.11, 0.28, shade_skin(0.93));
    fill_ellipse(0.0, 0.36, 0.2, 0.1, shade_skin(0.85));
    let eye_radius_y = if (time + appearance.sway_phase) % 3.7 < 0.12 { 0.02 } else { 0.1 };
    for side in [-1.0, 1.0] {
        fill_ellipse(side * 1.0, 0.1, 0.1, 0.22, shade_skin(0.9));
        fill_ellipse(side * 0.42, -0.14, 0.27, 0.16, shade_skin(0.88));
        fill_ellipse(side * 0.42, -0.38, 0.25, 0.045, appearance.hair);
        fill_ellipse(side * 0.42, -0.13, 0.19, eye_radius_y, [245.0; 3]);
        fill_ellipse(side * 0.42, -0.13, 0.085, eye_radius_y * 0.9, [55.0, 40.0, 30.0]);
        fill_ellipse(side * 0.09, 0.39, 0.05, 0.03, shade_skin(0.45));
    }

    let (radius_x, radius_y) = (0.22 + 0.2 * mouth.width, 0.008 + 0.15 * mouth.openness);
    let mouth_y = 0.72 + radius_y * 0.5;
    let [red, green, blue] = appearance.skin;
    fill_ellipse(
        0.0,
        mouth_y,
        radius_x + 0.05,
        radius_y + 0.095 - 0.03 * mouth.width,
        [red * 0.8, green * 0.5, blue * 0.55],
    );
    fill_ellipse(0.0, mouth_y, radius_x, radius_y, [45.0, 15.0, 20.0]);
    fill_ellipse(
        0.0,
        mouth_y + radius_y * 0.4,
        radius_x * 0.6 * mouth.tongue.sqrt(),
        radius_y * 0.55 * mouth.tongue,
        [215.0, 115.0, 125.0],
    );
    fill_ellipse(
        0.0,
        mouth_y - radius_y * 0.45,
        radius_x * 0.7 * mouth.teeth.sqrt(),
        radius_y * 0.5 * mouth.teeth,
        [245.0, 245.0, 235.0],
    );
    pixmap.take()
}
