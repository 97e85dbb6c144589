// Loops of the kinds that programs spend their time in. Every one is vectorized.
#include "case.h"

#define MIN(x, y) ((x) < (y) ? (x) : (y))
#define MAX(x, y) ((x) > (y) ? (x) : (y))
#define CLAMP(x, low, high) ((x) < (low) ? (low) : (x) > (high) ? (high) : (x))
#define BITS(x) ((union { f32 f; u32 u; }){x}.u)

// Pixels.
CASE(brighten, u8, u8, u8, n) { FOR { int x = b[i] + 40; a[i] = MIN(x, 255); } return 0; }
CASE(darken, u8, u8, u8, n) { FOR { int x = b[i] - c[i]; a[i] = MAX(x, 0); } return 0; }
CASE(average, u8, u8, u8, n) { FOR a[i] = (b[i] + c[i] + 1) >> 1; return 0; }
CASE(alpha_blend, u8, u8, u8, n) { FOR a[i] = (a[i] * c[i] + b[i] * (255 - c[i])) / 255; return 0; }
CASE(threshold, u8, u8, u8, n) { FOR a[i] = b[i] > 100 ? 255 : 0; return 0; }
CASE(difference, u8, u8, u8, n) { FOR a[i] = __builtin_abs(b[i] - c[i]); return 0; }
CASE(block_distance, u8, u8, u8, n) { u32 s = 0; FOR s += __builtin_abs(a[i] - b[i]); return s; }
CASE(squared_error, u8, u8, u8, n) { u64 s = 0; FOR { int d = a[i] - b[i]; s += d * d; } return s; }
CASE(contrast, u8, u8, u8, n) { FOR { int x = ((b[i] - 128) * 300 >> 8) + 128; a[i] = CLAMP(x, 0, 255); } return 0; }
CASE(blur, u8, u8, u8, n + 2) { FOR a[i] = (b[i] + 2 * b[i + 1] + b[i + 2] + 2) >> 2; return 0; }
CASE(swap_red_blue, u8, u8, u8, 4 * n) {
  FOR {
    u8 r = b[4 * i], g = b[4 * i + 1], blue = b[4 * i + 2], alpha = b[4 * i + 3];
    a[4 * i] = blue, a[4 * i + 1] = g, a[4 * i + 2] = r, a[4 * i + 3] = alpha;
  }
  return 0;
}
CASE(drop_alpha, u8, u8, u8, 4 * n) { FOR { a[3 * i] = b[4 * i], a[3 * i + 1] = b[4 * i + 1], a[3 * i + 2] = b[4 * i + 2]; } return 0; }
CASE(gray_to_rgb, u8, u8, u8, 3 * n) { FOR { u8 x = b[i]; a[3 * i] = a[3 * i + 1] = a[3 * i + 2] = x; } return 0; }
CASE(set_alpha, u8, u8, u8, 4 * n) { FOR a[4 * i + 3] = b[i]; return 0; }
CASE(pack_565, u16, u32, u8, n) { FOR a[i] = (b[i] >> 8 & 0xf800) | (b[i] >> 5 & 0x7e0) | (b[i] >> 3 & 0x1f); return 0; }
CASE(palette, u32, u32, u8, n + 256) { FOR a[i] = b[c[i]]; return 0; }
CASE(halve_width, u8, u8, u8, 2 * n) { FOR a[i] = (b[2 * i] + b[2 * i + 1]) / 2; return 0; }
CASE(normalize, f32, u8, u8, n) { FOR a[i] = b[i] / 255.0f; return 0; }
CASE(mirror_in_place, u32, u32, u8, n) { for (usize i = 0; i < n / 2; i++) { u32 x = a[i]; a[i] = a[n - 1 - i]; a[n - 1 - i] = x; } return 0; }
CASE(color_key, u32, u32, u8, n) { FOR if (b[i] >> 31) a[i] = b[i]; return 0; }

// Audio.
CASE(mix, i16, i16, i16, n) { FOR { int x = b[i] + c[i]; a[i] = CLAMP(x, -32768, 32767); } return 0; }
CASE(gain, i16, i16, i16, n) { FOR { int x = b[i] * 23170 >> 14; a[i] = CLAMP(x, -32768, 32767); } return 0; }
CASE(window, i16, i16, i16, n) { FOR a[i] = b[i] * c[i] >> 16; return 0; }
CASE(quantize, i16, f32, f32, n) { FOR { f32 x = b[i] * 40000; a[i] = CLAMP(x, -32768, 32767); } return 0; }
CASE(left_channel, i16, i16, i16, 2 * n - (n > 0)) { FOR a[i] = b[2 * i]; return 0; }
CASE(interleave, f32, f32, f32, 2 * n) { FOR { a[2 * i] = b[i]; a[2 * i + 1] = c[i]; } return 0; }
CASE(peak, i16, i16, i16, n) { int m = 0; FOR m = MAX(m, __builtin_abs(a[i])); return m; }
CASE(float_peak, f32, f32, f32, n) { f32 m = 0; FOR { f32 x = __builtin_fabsf(a[i]); if (x > m) m = x; } return BITS(m); }
CASE(energy, i16, i16, i16, n) { i64 s = 0; FOR s += a[i] * a[i]; return s; }
CASE(correlate, i16, i16, i16, n) { u32 s = 0; FOR s += a[i] * b[i]; return s; }
CASE(pre_emphasis, f32, f32, f32, n) { f32 last = 0; FOR { f32 x = b[i]; a[i] = x - 0.97f * last; last = x; } return BITS(last); }
CASE(three_taps, i32, i32, i32, n) { u32 p = 1, q = 2; FOR { u32 x = b[i]; a[i] = x + 2 * p + q; q = p, p = x; } return q; }
CASE(zero_crossings, i16, i16, i16, n) { u32 s = 0; for (usize i = 1; i < n; i++) s += (a[i] ^ a[i - 1]) < 0; return s; }
CASE(fade, f32, f32, f32, n) { for (int i = 0; i < (int)n; i++) a[i] = b[i] * (i * 0.001f); return 0; }
CASE(magnitude, f32, f32, f32, 2 * n) { FOR a[i] = __builtin_sqrtf(b[2 * i] * b[2 * i] + b[2 * i + 1] * b[2 * i + 1]); return 0; }
CASE(two_term_sum, f32, f32, f32, n) { f32 s = 0; FOR { s += a[i]; if (b[i] > 0) s -= b[i]; s += c[i]; } return BITS(s); }

// Columns.
CASE(between, u8, i32, i32, n) { FOR a[i] = b[i] >= -1000000000 && b[i] < 5; return 0; }
CASE(coalesce, i64, i64, u8, n) { FOR a[i] = c[i] & 1 ? a[i] : b[i]; return 0; }
CASE(choose_array, i32, i32, u8, n) { FOR *(c[i] & 1 ? a + i : b + i) = i; return 0; }
CASE(min_and_max, i64, i64, u8, n) { i64 low = 1ll << 62, high = 0; FOR { low = MIN(low, a[i]); high = MAX(high, a[i]); } return low ^ high; }
CASE(valid_max, i32, i32, u8, n) { i32 m = -5; FOR if (c[i] & 1 && a[i] > m) m = a[i]; return m; }
CASE(least_index, i8, i8, u8, n) { i8 m = 127; i64 at = -1; FOR if (a[i] < m) m = a[i], at = i; return at * 256 + m; }
CASE(last_greatest, f32, f32, u8, n) { f32 m = -1; i64 at = -1; FOR if (a[i] >= m) m = a[i], at = i; return at; }
CASE(last_index, u8, u8, u8, n) { i64 at = -1; FOR if (a[i] < 9) at = i; return at; }
CASE(any_negative, i32, i32, u8, n) { int found = 0; FOR if (a[i] < -2100000000) found = 1; return found; }
CASE(is_sorted, u8, u8, u8, n) { _Bool ok = 1; for (usize i = 1; i < n; i++) ok &= a[i - 1] <= a[i]; return ok; }
CASE(product, u32, u32, u8, n) { u32 p = 1; FOR p *= a[i] | 1; return p; }
CASE(balance, u32, u32, u8, n) { u64 s = 0; FOR if (c[i] & 1) s += a[i]; else s -= b[i]; return s; }
CASE(buckets, u8, u32, u8, n) { FOR a[i] = b[i] < 1u << 29 ? 0 : b[i] < 1u << 30 ? 1 : b[i] < 3u << 30 ? 2 : 7; return 0; }
CASE(delta, u64, u64, u8, n + 1) { FOR a[i] = b[i + 1] - b[i]; return 0; }
CASE(zigzag, u32, i32, u8, n) { FOR a[i] = (u32)b[i] << 1 ^ b[i] >> 31; return 0; }
CASE(to_days, i32, i32, u8, n) { FOR a[i] = b[i] / 86400 + b[i] % 7; return 0; }
CASE(hash_u64, u64, u64, u8, n) { FOR { u64 h = b[i] * 0x9e3779b97f4a7c15; a[i] ^= h << 31 | h >> 33; } return 0; }
CASE(to_double, f64, i32, f32, n) { FOR a[i] = b[i] * 0.01 + c[i]; return 0; }
CASE(record_field, u32, u32, u8, 7 * n) { u32 s = 0; FOR s += a[7 * i + 6]; return s; }
CASE(matrix_column, u32, u32, u8, 6 * n + 1) { usize width = 1 + *c % 6; FOR a[i * width] += 3; return 0; }
CASE(iota, i16, i16, u8, n) { FOR a[i] = 3 * i + n; return 0; }
CASE(permute, u32, u32, u8, n + 256) { FOR a[c[i]] = b[255 - c[i]]; return 0; }

// Text.
CASE(to_upper, u8, u8, u8, n) { FOR a[i] = b[i] >= 'a' && b[i] <= 'z' ? b[i] - 32 : b[i]; return 0; }
CASE(replace, u8, u8, u8, n) { FOR if (a[i] == '/') a[i] = '_'; return 0; }
CASE(code_points, i8, i8, u8, n) { usize s = 0; FOR s += (a[i] & 0xc0) != 0x80; return s; }
CASE(is_ascii, u8, u8, u8, n) { u8 all = 0; FOR all |= a[i]; return all < 128; }
CASE(byte_checksum, u8, u8, u8, n) { u8 s = 0; FOR s += a[i]; return s; }
CASE(to_hex, u8, u8, u8, 2 * n) {
  FOR {
    u8 high = b[i] >> 4, low = b[i] & 15;
    a[2 * i] = high + (high < 10 ? '0' : 'a' - 10), a[2 * i + 1] = low + (low < 10 ? '0' : 'a' - 10);
  }
  return 0;
}
CASE(to_utf16, u16, u8, u8, n) { FOR a[i] = b[i]; return 0; }
CASE(swap_bytes, u32, u32, u8, n) { FOR a[i] = __builtin_bswap32(b[i]); return 0; }
CASE(unmask, u8, u8, u8, n + 4) { FOR a[i] = b[i] ^ c[i & 3]; return 0; }
CASE(hamming, u64, u64, u8, n) { u32 s = 0; FOR s += __builtin_popcountll(a[i] ^ b[i]); return s; }

// Counters.
CASE(pointer_bumps, u32, u32, u8, n) { for (u32 *end = a + n; a != end;) *a++ = *b++ * 3; return 0; }
CASE(pointer_below, u16, u16, u8, n) { u64 s = 0; for (u16 *p = a; p < a + n; p++) s ^= *p; return s; }
CASE(count_down, u32, u32, u8, n) { while (n--) a[n] = b[n] + 1; return 0; }
CASE(signed_down, u16, u16, u8, n + 1) { for (int i = (int)n - 1; i >= 0; i--) a[i + 1] = b[i]; return 0; }
CASE(pairs_down, u32, u32, u8, 2 * n) { while (n--) { u32 x = b[2 * n]; a[2 * n] = b[2 * n + 1]; a[2 * n + 1] = x; } return 0; }
CASE(unsigned_offset, u32, u32, u8, n + 4) { u32 k = *c & 3; for (u32 i = 0; i < (u32)n; i++) a[i] = b[i + k] + 1; return 0; }
CASE(inclusive, u32, u32, u8, n + 1) { for (u32 i = 1; i <= (u32)n; i++) a[i] = b[i - 1] ^ i; return 0; }
CASE(every_third, u32, u32, u8, n) { u32 s = 0; for (usize i = 0; i < n; i += 3) s += a[i]; return s; }
CASE(variable_step, u32, u32, u8, n + 1) { int step = 1 + *c % 5; for (int i = 0; i < (int)n; i += step) a[i] = i; return 0; }
CASE(two_limits, u32, u32, u8, n + 1) { usize m = *c; for (usize i = 0; i < n && i < m; i++) a[i] = b[i] + 1; return 0; }
CASE(edges, u32, u32, u8, n) { FOR a[i] = (i > 0 ? b[i - 1] : 0) + (i + 1 < n ? b[i + 1] : 0); return 0; }
CASE(far_behind, u32, u32, u8, n + 64) { FOR a[i + 64] = a[i] + b[i]; return 0; }
CASE(read_ahead, u32, u32, u8, n + 1) { FOR { a[i] = c[i]; b[i] = a[i + 1]; } return 0; }

// Unrolled in the source.
CASE(by_three, u32, u32, u8, n) {
  for (usize i = 0; i + 3 <= n; i += 3) a[i] = b[i] * 7, a[i + 1] = b[i + 1] * 7, a[i + 2] = b[i + 2] * 7;
  return 0;
}
CASE(by_five, u16, u16, u8, n) {
  u32 s = 0;
  for (usize i = 0; i + 5 <= n; i += 5) s += a[i] + a[i + 1] + a[i + 2] + a[i + 3] + a[i + 4];
  return s;
}
CASE(four_sums, u32, u32, u8, n) {
  u32 s = 0, t = 0, u = 0, v = 0;
  for (usize i = 0; i + 4 <= n; i += 4) s += a[i], t += a[i + 1], u += a[i + 2], v += a[i + 3];
  return s ^ t * 3 ^ u * 5 ^ v * 7;
}
CASE(loads_first, u32, u32, u8, n) {
  for (usize i = 0; i + 6 <= n; i += 6) {
    u32 p = b[i], q = b[i + 1], r = b[i + 2], s = b[i + 3], t = b[i + 4], u = b[i + 5];
    a[i] = ~p, a[i + 1] = ~q, a[i + 2] = ~r, a[i + 3] = ~s, a[i + 4] = ~t, a[i + 5] = ~u;
  }
  return 0;
}

// Short inner loops.
CASE(filter_taps, i32, i16, i16, n + 5) { FOR { i32 s = 0; for (int k = 0; k < 5; k++) s += b[i + k] * (c[k] >> 4); a[i] = s; } return 0; }
CASE(channels, u8, u8, u8, 4 * n) { FOR for (int k = 0; k < 4; k++) a[4 * i + k] = b[4 * i + k] * c[i] >> 8; return 0; }
