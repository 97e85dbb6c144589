// Loops that are taken in pieces: between the wraps of an index, or round a serial statement.
#include "case.h"

CASE(ring_by_mask, i16, i16, i16, n + 128) { usize at = 7 * n; FOR a[i] = b[(at + i) & 127] + c[i]; return 0; }
CASE(ring_by_remainder, u32, u32, u32, n + 100) { u32 size = 60 + n % 40; for (u32 i = 0; i < n; i++) a[(i + 0xffffff80) % size] += b[i]; return 0; }
CASE(ring_by_signed_remainder, f32, f32, f32, n + 200) { int size = 70 + n % 9; for (int i = 0; i < (int)n; i++) a[i] = b[100 + (i + (int)(n % 3) - 1) % size]; return 0; }
CASE(ring_by_test, f32, f32, f32, n + 1) { usize j = n / 3; FOR { a[i] = b[j] * c[i]; if (++j == n) j = 0; } return j; }
CASE(delay_line, i32, i32, i32, n + 256) { usize mask = n % 2 ? 63 : 255, j = n & 31; FOR { a[i] = c[j] + b[i]; c[j] = b[i]; j = (j + 1) & mask; } return j; }
CASE(next_neighbour, f32, f32, f32, n) { FOR a[i] = b[(i + 1) % n] - b[i]; return 0; }
CASE(all_but_one, u32, u32, u32, n) { usize pivot = n / 2; FOR if (i != pivot) a[i] -= b[i]; return 0; }
CASE(three_behind, u8, u8, u8, n) { FOR a[i] = b[i] - ((c[i] + (i >= 3 ? b[i - 3] : 0)) >> 1); return 0; }

#define ROOT(x) __builtin_sqrtf((x) * (x) + 1)
CASE(cumulative_roots, f32, f32, f32, n) { f32 s = 0; FOR a[i] = s += ROOT(b[i]) / (2 + c[i]); return 0; }
CASE(envelope, f32, f32, f32, n) { f32 level = 0; FOR { f32 x = ROOT(b[i]); level = x > level ? x : 0.9f * level; a[i] = c[i] / level; } return level * 8; }
CASE(two_poles, f64, f64, f64, n) { f64 y = 0, z = 0; FOR { f64 x = 1 / (b[i] * b[i] + 1) + 0.5 * y - 0.25 * z; z = y, y = x; a[i] = x / (2 + c[i]); } return z * 64; }
CASE(random_steps, f32, f32, f32, n) { u32 r = n + 1; FOR { r ^= r << 13, r ^= r >> 17, r ^= r << 5; a[i] = ROOT((i32)(r >> 8) * 0x1p-24f) / ROOT(b[i]); } return r; }
CASE(checksum_beside, u32, u32, u32, n) { u32 h = 0, s = 0; FOR { a[i] = b[i] / 10 + c[i] / 7, s += c[i]; if (b[i] & 1) h = (h ^ b[i]) * 16777619; } return h ^ s; }
CASE(sums_in_memory, u32, u32, u32, 2 * n + 1) { FOR { a[i + 1] = a[i] + b[i]; c[i] = b[i] >> 1; } return 0; }
CASE(smoothing_in_memory, f32, f32, f32, 2 * n + 1) { FOR { a[n + i + 1] = a[n + i] * 0.5f + c[i]; a[i] = ROOT(b[i]) / ROOT(c[i]); } return 0; }
CASE(stored_for_the_next, i16, i16, i16, n + 1) { for (usize i = n; i > 0; i--) { b[i] = a[i] * 3; a[i - 1] = c[i] + 1; } return 0; }

CASE(expand_floats, f32, f32, i32, n) { int k = 0; FOR a[i] = c[i] > 0 ? b[k++] : -1; return k; }
CASE(expand_two_arrays, i64, i64, i64, 2 * n) { usize k = 0; FOR if (c[i] & 2) a[i] = b[k] - c[n + k], k++; return k; }
CASE(expand_bytes, u8, u8, u8, n + 1) { const u8 *next = b; FOR a[i] = c[i] < 100 ? *++next : c[i]; return next - b; }
CASE(expand_and_sum, i16, i16, u8, n) { u32 k = 0, s = 0; FOR if (c[i] & 1) s += b[k++] * a[i]; return s + k; }
CASE(expand_in_place, u32, u32, u32, n) { usize k = 0; FOR a[i] = c[i] & 1 ? a[k++] + 1 : 0; return k; }

static f32 clamp(f32 x) { return x < 0 ? 0 : x > 1 ? 1 : x; }
static f32 smooth(f32 x) { return x = clamp(x), x * x * (3 - 2 * x); }
CASE(through_two_helpers, f32, f32, f32, n) { FOR a[i] = smooth(b[i]); return 0; }
