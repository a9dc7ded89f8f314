//! Appearance transfer: gives a sample the static appearance of another face, and keeps its motion.
//!
//! Negatives come from other people than the training sentences. A network could then reject a face instead of its
//! speech, so each class takes the faces of the other.

use rand::RngExt;
use rand_pcg::Pcg64;

use crate::runtime::kernels::to_byte;
use crate::train::data::CropSequence;

/// The donor's appearance is the mean of this many frames, `DONOR_FRAME_INTERVAL` apart.
const DONOR_FRAME_COUNT: usize = 10;
const DONOR_FRAME_INTERVAL: f32 = 4.0;

/// Replaces most of the temporal mean of the greyscale `images` with that of a random part of `donor`.
pub fn transfer_appearance(images: &mut [Vec<u8>], donor: &CropSequence, donor_frame_count: f32, rng: &mut Pcg64) {
    let start = rng.random_range(0.0..=(donor_frame_count - DONOR_FRAME_INTERVAL * DONOR_FRAME_COUNT as f32).max(0.0));
    let get_frame = |index| donor.interpolate_frame(start + DONOR_FRAME_INTERVAL * index as f32);
    replace_mean(images, &(0..DONOR_FRAME_COUNT).map(get_frame).collect::<Vec<_>>(), rng.random_range(0.6..=1.0));
}

/// Moves the temporal mean of `images` towards that of `donor_images` by `fraction`, at the donor's contrast.
fn replace_mean(images: &mut [Vec<u8>], donor_images: &[Vec<u8>], fraction: f32) {
    let ((own_mean, own_level, own_deviation), (donor_mean, donor_level, donor_deviation)) =
        (compute_mean_image(images), compute_mean_image(donor_images));
    let gain = donor_deviation / own_deviation;
    let offsets: Vec<_> = own_mean
        .iter()
        .zip(donor_mean)
        .map(|(own, donor)| {
            donor_level - own_level * gain + fraction * (donor - donor_level - (own - own_level) * gain)
        })
        .collect();
    for image in images {
        image.iter_mut().zip(&offsets).for_each(|(pixel, offset)| *pixel = to_byte(f32::from(*pixel) * gain + offset));
    }
}

/// Returns the temporal mean of `images`, with its mean level and its standard deviation.
fn compute_mean_image(images: &[Vec<u8>]) -> (Vec<f32>, f32, f32) {
    let mut mean = vec![0.0; images[0].len()];
    for image in images {
        mean.iter_mut().zip(image).for_each(|(mean, &pixel)| *mean += f32::from(pixel) / images.len() as f32);
    }
    let level = mean.iter().sum::<f32>() / mean.len() as f32;
    let variance = mean.iter().map(|value| (value - level).powi(2)).sum::<f32>() / mean.len() as f32;
    (mean, level, variance.sqrt().max(1.0))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_mean_becomes_the_donors_and_the_motion_is_scaled_to_its_contrast() {
        let mut images = [vec![95, 120], vec![105, 120]];
        super::replace_mean(&mut images, &[vec![80, 40]], 1.0);
        assert_eq!(images, [[70, 40], [90, 40]]);
    }
}
