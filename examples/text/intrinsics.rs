//! The same two algorithms for AVX2 alone, to time ours against.

use crate::{base64, utf8};
use std::arch::x86_64::*;
use std::sync::LazyLock;

static TABLES: LazyLock<[[u8; 16]; 4]> =
    LazyLock::new(|| [utf8::table(0), utf8::table(1), utf8::table(2), base64::offsets()]);

#[target_feature(enable = "avx2")]
fn repeat(bytes: &[u8; 16]) -> __m256i {
    // SAFETY: the array has 16 bytes.
    _mm256_broadcastsi128_si256(unsafe { _mm_loadu_si128(bytes.as_ptr().cast()) })
}

/// # Safety
///
/// The processor has AVX2, and `input` has `len` bytes.
#[target_feature(enable = "avx2")]
pub unsafe extern "C" fn validate(input: *const u8, len: usize, _: *mut u8) -> usize {
    // SAFETY: the caller promises it.
    let (vectors, rest) = unsafe { std::slice::from_raw_parts(input, len) }.as_chunks::<32>();
    let mut last = [0; 32];
    last[..rest.len()].copy_from_slice(rest);
    let tables = [0, 1, 2].map(|nibble| repeat(&TABLES[nibble]));
    let (mut previous, mut errors) = (_mm256_setzero_si256(), _mm256_setzero_si256());
    let mut check = |vector: &[u8; 32]| {
        // SAFETY: the array has 32 bytes.
        let bytes = unsafe { _mm256_loadu_si256(vector.as_ptr().cast()) };
        let middle = _mm256_permute2x128_si256::<0x21>(previous, bytes);
        let one_back = _mm256_alignr_epi8::<15>(bytes, middle);
        let kinds = |table: usize, nibbles| {
            _mm256_shuffle_epi8(tables[table], _mm256_and_si256(nibbles, _mm256_set1_epi8(0x0f)))
        };
        let first =
            _mm256_and_si256(kinds(0, _mm256_srli_epi16::<4>(one_back)), kinds(1, one_back));
        let kinds = _mm256_and_si256(first, kinds(2, _mm256_srli_epi16::<4>(bytes)));
        let third =
            _mm256_subs_epu8(_mm256_alignr_epi8::<14>(bytes, middle), _mm256_set1_epi8(0x60));
        let fourth =
            _mm256_subs_epu8(_mm256_alignr_epi8::<13>(bytes, middle), _mm256_set1_epi8(0x70));
        let is_late = _mm256_and_si256(_mm256_or_si256(third, fourth), _mm256_set1_epi8(i8::MIN));
        errors = _mm256_or_si256(errors, _mm256_xor_si256(kinds, is_late));
        previous = bytes;
    };
    vectors.iter().for_each(&mut check);
    check(&last);
    usize::from(_mm256_testz_si256(errors, errors) == 0)
}

/// # Safety
///
/// The processor has AVX2, `input` has `len` bytes, and `output` has four for each three.
#[target_feature(enable = "avx2")]
pub unsafe extern "C" fn encode(input: *const u8, len: usize, mut output: *mut u8) -> usize {
    let (picks, offsets) = (repeat(&base64::PAIRS), repeat(&TABLES[3]));
    let [[early_bits, down], [late_bits, up]] =
        [base64::EARLY, base64::LATE].map(|words| words.map(|it| _mm256_set1_epi32(it as i32)));
    let mut done = 0;
    while done + 32 <= len {
        // SAFETY: both halves lie within the 32 bytes that remain.
        let bytes =
            unsafe { _mm256_loadu2_m128i(input.add(done + 12).cast(), input.add(done).cast()) };
        let pairs = _mm256_shuffle_epi8(bytes, picks);
        let early = _mm256_mulhi_epu16(_mm256_and_si256(pairs, early_bits), down);
        let late = _mm256_mullo_epi16(_mm256_and_si256(pairs, late_bits), up);
        let digits = _mm256_or_si256(early, late);
        let past_letters = _mm256_subs_epu8(digits, _mm256_set1_epi8(51));
        let range = _mm256_sub_epi8(past_letters, _mm256_cmpgt_epi8(digits, _mm256_set1_epi8(25)));
        let text = _mm256_add_epi8(digits, _mm256_shuffle_epi8(offsets, range));
        // SAFETY: these 32 bytes stand for 24 of the input.
        unsafe {
            _mm256_storeu_si256(output.cast(), text);
            output = output.add(32);
        }
        done += 24;
    }
    done
}
