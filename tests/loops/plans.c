// Loops for which some target has a plan of its own. Every one is vectorized.
#include "case.h"

#define MIN(x, y) ((x) < (y) ? (x) : (y))
#define MAX(x, y) ((x) > (y) ? (x) : (y))

// Conditional stores, lane by lane. Each mask has a dense, an empty and a mixed stretch.
#define ON(x) (((u8)i < 64) | (((u8)i >= 128) & (x)))
CASE(sparse_copy, u8, u8, u8, n) { FOR if (ON(c[i])) a[i] = b[i]; return 0; }
CASE(sparse_in_place, u16, u16, u8, n) { FOR if (a[i] > 20000) a[i] = b[i] - a[i]; return 0; }
CASE(sparse_pair, u8, u8, u8, 2 * n) { FOR if (ON(c[i])) a[2 * i] = b[i], a[2 * i + 1] = i; return 0; }
CASE(sparse_chain, u16, u16, u16, n) { FOR if (ON(c[i])) { a[i] = c[i]; c[i] = b[i] + 1; } return 0; }
CASE(sparse_scatter, u16, u16, u8, n + 256) { FOR if (b[i] & 2) a[c[i]] = b[i]; return 0; }
CASE(sparse_counted, u8, u8, u8, n) { usize s = 0; FOR if (ON(c[i])) a[i] = 9, s += c[i]; return s; }
CASE(sparse_down, u8, u8, u8, n) { for (usize i = n; i--;) if (ON(c[i])) a[i] = b[i] + i; return 0; }

// Conditional loads of narrow elements.
CASE(choose_byte, u8, u8, u8, n) { FOR a[i] = ON(c[i]) ? b[i] : 7; return 0; }
CASE(word_starts, u8, u8, u8, n + 1) { u32 s = 0; FOR s += a[i] < 99 && a[i + 1] > 99; return s; }
CASE(next_or_zero, u16, u16, u8, n) { FOR a[i] = i + 1 < n ? b[i + 1] : 0; return 0; }

// Records whose fields differ only in invariants, or are all loaded first.
CASE(pan, f32, f32, u8, 2 * n) { FOR { a[2 * i] = b[2 * i] * 0.3f; a[2 * i + 1] = b[2 * i + 1] * 0.7f; } return 0; }
CASE(move_points, f32, f32, f32, 3 * n + 3) {
  f32 dx = c[0], dy = c[1], dz = c[2];
  FOR {
    f32 x = b[3 * i], y = b[3 * i + 1], z = b[3 * i + 2];
    a[3 * i] = x * 2.5f + dx, a[3 * i + 1] = y * 3 + dy, a[3 * i + 2] = z * 5 + dz;
  }
  return 0;
}
CASE(white_balance, u8, u8, u8, 3 * n) {
  FOR { a[3 * i] = b[3 * i] * 231 >> 8; a[3 * i + 1] = b[3 * i + 1] * 199 >> 8; a[3 * i + 2] = b[3 * i + 2] * 77 >> 8; }
  return 0;
}
CASE(fill_color, u8, u8, u8, 4 * n + 4) {
  u8 r = c[0], g = c[1], blue = c[2];
  FOR a[4 * i] = r, a[4 * i + 1] = g, a[4 * i + 2] = blue, a[4 * i + 3] = 255;
  return 0;
}
CASE(pairs_first, u64, u64, u8, 2 * n) { FOR { u64 x = b[2 * i], y = b[2 * i + 1]; a[2 * i] = x + 1, a[2 * i + 1] = y + 1; } return 0; }

// Moves of whole bytes and fields.
CASE(swap_channels, u32, u32, u8, n) { FOR a[i] = (b[i] & 0xff00ff00) | (b[i] >> 16 & 255) | (b[i] & 255) << 16; return 0; }
CASE(swap_halves, u16, u16, u8, n) { FOR a[i] = b[i] << 8 | b[i] >> 8; return 0; }
CASE(swap_sides, i16, i16, u8, 2 * n) { FOR { i16 x = b[2 * i], y = b[2 * i + 1]; a[2 * i] = y, a[2 * i + 1] = x; } return 0; }
CASE(rgb_to_bgr, u8, u8, u8, 3 * n) { FOR { u8 r = b[3 * i], g = b[3 * i + 1], x = b[3 * i + 2]; a[3 * i] = x, a[3 * i + 1] = g, a[3 * i + 2] = r; } return 0; }
CASE(spread_pair, u16, u16, u8, 4 * n) { FOR { u16 x = b[2 * i], y = b[2 * i + 1]; a[4 * i] = a[4 * i + 3] = y, a[4 * i + 1] = a[4 * i + 2] = x; } return 0; }
CASE(drop_depth, f64, f64, u8, 3 * n) { FOR { f64 x = b[3 * i], y = b[3 * i + 2]; a[2 * i] = y, a[2 * i + 1] = x; } return 0; }

// Downward, with lanes in the order of memory.
CASE(number_down, u32, u32, u8, n) { u32 s = 0; while (n--) s += b[n] & n, a[n] = b[n] * n; return s; }
CASE(shift_up, u8, u8, u8, n + 1) { while (n--) a[n + 1] = a[n] ^ b[n]; return 0; }

// Reductions that are narrower than their result.
CASE(least_byte, u8, u8, u8, n) { int m = 1000; FOR m = MIN(m, a[i]); return m; }
CASE(greatest_valid, i16, i16, u8, n) { int m = -100000; FOR if (c[i] == 3) m = MAX(m, a[i]); return m; }
CASE(greatest_signed, i8, i8, u8, n) { i64 m = -1000; FOR m = MAX(m, a[i]); return m; }
CASE(common_bits, u8, u8, u8, n) { u32 m = -1; FOR m &= a[i] | 0x7e; return m; }
CASE(parity, i16, i16, u8, n) { i32 m = 0x12345; FOR m ^= a[i]; return m; }

// Products and quotients by constants.
CASE(combine_hashes, u64, u64, u8, n) { FOR a[i] = a[i] * 31 + b[i] * 33; return 0; }
CASE(rotate_letters, i8, i8, u8, n) { FOR a[i] = (b[i] - 94) % 26 + (b[i] - c[i]) / 3; return 0; }

// Counters that become floats.
CASE(ramp, f32, f32, u8, n) { FOR a[i] = b[i] * ((f32)i / n); return 0; }
CASE(times, f64, f64, u8, n) { for (u32 i = 0; i < (u32)n; i++) a[i] = (3 * i + 5) * 0.25; return 0; }
