//! The SIMD abstraction that the kernels are written in.

use std::arch::x86_64::*;

/// An instruction set that this CPU supports.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Isa {
    /// True for AVX-512 with VNNI, false for AVX2 with FMA.
    is_avx512: bool,
}

impl Isa {
    /// The supported instruction sets, fastest first.
    pub fn list_supported() -> impl Iterator<Item = Self> {
        let has_avx2 = is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma");
        let has_avx512 = is_x86_feature_detected!("avx512vnni") && is_x86_feature_detected!("avx512vl");
        [has_avx512.then_some(Self { is_avx512: true }), has_avx2.then_some(Self { is_avx512: false })]
            .into_iter()
            .flatten()
    }

    pub fn get_name(self) -> &'static str {
        if self.is_avx512 { "avx512-vnni" } else { "avx2" }
    }

    /// The lane count of a vector, and the maximum number of output vectors in a register tile.
    pub(super) fn get_block_shape(self) -> (usize, usize) {
        if self.is_avx512 { (Avx512::WIDTH, 3) } else { (Avx2::WIDTH, 2) }
    }

    /// The pixel count of a full tile of the widest block.
    pub(super) fn get_tile_pixels(self) -> usize {
        if self.is_avx512 { 8 } else { 4 }
    }

    /// # Safety
    /// The safety requirements of `kernel` must hold.
    pub(super) unsafe fn run_kernel(self, kernel: impl SimdKernel) {
        #[target_feature(enable = "avx512f,avx512vl,avx512vnni")]
        unsafe fn run_avx512(kernel: impl SimdKernel) {
            unsafe { kernel.run::<Avx512>() }
        }
        #[target_feature(enable = "avx2,fma")]
        unsafe fn run_avx2(kernel: impl SimdKernel) {
            unsafe { kernel.run::<Avx2>() }
        }
        // SAFETY: only `list_supported` creates an `Isa`, after detecting the CPU's features.
        unsafe { if self.is_avx512 { run_avx512(kernel) } else { run_avx2(kernel) } }
    }
}

/// A loop that is compiled once for each instruction set. It must be inlined.
pub(super) trait SimdKernel {
    unsafe fn run<V: SimdVector>(self);
}

/// A vector of 32-bit lanes, which hold floats, integers or four bytes.
pub(super) trait SimdVector: Copy {
    const WIDTH: usize;
    unsafe fn splat(value: f32) -> Self;
    unsafe fn load(source: *const f32) -> Self;
    /// Loads only the first `count` lanes, and zeroes the others.
    unsafe fn load_partial(source: *const f32, count: usize) -> Self;
    unsafe fn store_partial(self, target: *mut f32, count: usize);
    /// `self + a * b`
    unsafe fn add_product(self, a: Self, b: Self) -> Self;
    /// Accumulates the four products of unsigned and signed bytes. The sum of each pair must fit 16 bits.
    unsafe fn add_byte_products(self, unsigned: Self, signed: Self) -> Self;
    unsafe fn convert_to_float(self) -> Self;
    /// Multiplies negative lanes by `slopes`.
    unsafe fn apply_prelu(self, slopes: Self) -> Self;
}

macro_rules! define_simd_vector {
    ($name:ident($vector:ty; $width:literal) { $(fn $method:ident($($argument:tt)*) -> $result:ty $body:block)* }) => {
        #[derive(Clone, Copy)]
        struct $name($vector);

        impl SimdVector for $name {
            const WIDTH: usize = $width;
            $(#[inline(always)] unsafe fn $method($($argument)*) -> $result { unsafe { $body } })*
        }
    };
}

define_simd_vector!(Avx512(__m512; 16) {
    fn splat(value: f32) -> Self { Self(_mm512_set1_ps(value)) }
    fn load(source: *const f32) -> Self { Self(_mm512_loadu_ps(source)) }
    fn load_partial(source: *const f32, count: usize) -> Self {
        Self(_mm512_maskz_loadu_ps(create_bit_mask(count), source))
    }
    fn store_partial(self, target: *mut f32, count: usize) -> () {
        _mm512_mask_storeu_ps(target, create_bit_mask(count), self.0)
    }
    fn add_product(self, a: Self, b: Self) -> Self { Self(_mm512_fmadd_ps(a.0, b.0, self.0)) }
    fn add_byte_products(self, unsigned: Self, signed: Self) -> Self {
        let (sum, unsigned) = (_mm512_castps_si512(self.0), _mm512_castps_si512(unsigned.0));
        Self(_mm512_castsi512_ps(_mm512_dpbusd_epi32(sum, unsigned, _mm512_castps_si512(signed.0))))
    }
    fn convert_to_float(self) -> Self { Self(_mm512_cvtepi32_ps(_mm512_castps_si512(self.0))) }
    fn apply_prelu(self, slopes: Self) -> Self {
        Self(_mm512_mask_mul_ps(self.0, _mm512_cmplt_ps_mask(self.0, _mm512_setzero_ps()), self.0, slopes.0))
    }
});

define_simd_vector!(Avx2(__m256; 8) {
    fn splat(value: f32) -> Self { Self(_mm256_set1_ps(value)) }
    fn load(source: *const f32) -> Self { Self(_mm256_loadu_ps(source)) }
    fn load_partial(source: *const f32, count: usize) -> Self {
        if count >= 8 { Self::load(source) } else { Self(_mm256_maskload_ps(source, create_lane_mask(count))) }
    }
    fn store_partial(self, target: *mut f32, count: usize) -> () {
        if count >= 8 {
            _mm256_storeu_ps(target, self.0)
        } else {
            _mm256_maskstore_ps(target, create_lane_mask(count), self.0)
        }
    }
    fn add_product(self, a: Self, b: Self) -> Self { Self(_mm256_fmadd_ps(a.0, b.0, self.0)) }
    fn add_byte_products(self, unsigned: Self, signed: Self) -> Self {
        let pairs = _mm256_maddubs_epi16(_mm256_castps_si256(unsigned.0), _mm256_castps_si256(signed.0));
        let fours = _mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
        Self(_mm256_castsi256_ps(_mm256_add_epi32(_mm256_castps_si256(self.0), fours)))
    }
    fn convert_to_float(self) -> Self { Self(_mm256_cvtepi32_ps(_mm256_castps_si256(self.0))) }
    fn apply_prelu(self, slopes: Self) -> Self {
        Self(_mm256_blendv_ps(self.0, _mm256_mul_ps(self.0, slopes.0), self.0))
    }
});

#[inline(always)]
fn create_bit_mask(count: usize) -> u16 {
    ((1u32 << count.min(16)) - 1) as u16
}

#[inline(always)]
unsafe fn create_lane_mask(count: usize) -> __m256i {
    unsafe { _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7)) }
}
