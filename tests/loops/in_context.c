// Loops as they stand in whole programs: among calls, with steps from the caller, through helpers.
#include "case.h"

#define AGAIN for (int round = 0; round < 4; round++)

// Values that outlive a call must not be spilled inside the loop.
CASE(total_then_report, f32, f32, f32, n) { AGAIN { f32 s = 0; FOR s += b[i]; observe(s); } return 0; }
CASE(dot_then_report, f64, f64, f64, n) { f64 s = 0; AGAIN { FOR s += b[i] * c[i]; observe(s); } return s * 64; }
CASE(scale_between_calls, f32, f32, f32, n + 2) { f32 g = c[0], h = c[1]; AGAIN { observe(g); FOR a[i] = b[i] * g + h; } return 0; }
CASE(last_negative, f32, f32, f32, n) { i32 at = -1; AGAIN { for (i32 i = 0; i < (i32)n; i++) if (b[i] < 0) at = i; observe(at); } return at; }
CASE(least_float, f32, f32, f32, n + 1) { f32 x = 2; AGAIN { FOR if (b[i] < x) x = b[i]; observe(x); x += 1; } return x * 4096; }
CASE(place_of_greatest, f64, f64, f64, n + 1) { usize at = 0; f64 x = b[0]; FOR if (b[i] > x) x = b[i], at = i; return at; }

// A step that only the caller knows is nearly always 1.
CASE(blas_axpy, f32, f32, u32, 2 * n + 2) { usize p = 1 + (c[0] % 16 == 3), q = 1 + (c[1] % 16 == 3); FOR a[i * p] += b[i * q] * 0.5f; return 0; }
CASE(step_from_caller, i32, i32, u32, n + 1) { usize step = 1 + (c[0] % 16 == 3); for (usize i = 0; i < n; i += step) a[i] ^= b[i]; return 0; }

// An index that lags the counter, and a first iteration that differs.
CASE(ring_average, f32, f32, f32, n) { usize before = n - 1; FOR { a[i] = (b[i] + b[before]) * 0.5f; before = i; } return 0; }
CASE(clamped_edges, f32, f32, f32, n) { FOR a[i] = b[i ? i - 1 : 0] + b[i + 1 < n ? i + 1 : i]; return 0; }
CASE(fill_from_first, f32, f32, f32, n) { FOR a[i] = a[0] * 1.0f + (i ? b[i] : 0); return 0; }

// Small functions of the same module.
static f32 mix(f32 x, f32 y, f32 t) { return x + (y - x) * t; }
static void put_clamped(u8 *to, usize at, i32 x) { to[at] = x < 0 ? 0 : x > 255 ? 255 : x; }
CASE(through_helper, f32, f32, f32, n) { FOR a[i] = mix(b[i], c[i], 0.25f); return 0; }
CASE(through_setter, u8, i16, i16, n) { FOR put_clamped(a, i, b[i] + c[i]); return 0; }

// One statement is serial, and the other need not be.
CASE(serial_beside_parallel, f32, f32, f32, 2 * n + 1) { FOR { a[i] = __builtin_sqrtf(b[i] * b[i] + c[i] * c[i]) / 3; a[n + i + 1] = a[n + i] * 0.5f + c[i]; } return 0; }
CASE(prefix_sum, u32, u32, u32, n) { u32 s = 0; FOR a[i] = s += b[i]; return s; }
CASE(expand_valid, i32, i32, u8, n) { usize k = 0; FOR a[i] = c[i] & 1 ? b[k++] : 0; return k; }
CASE(polynomial_hash, u8, u8, u8, n) { u32 h = 7; FOR h = h * 31 + b[i]; return h; }

// These stay scalar, and should still be unrolled.
CASE(every_fourth, u8, u8, u8, 4 * n) { FOR a[4 * i + 3] = b[i]; return 0; }
CASE(histogram, u32, u32, u8, n + 256) { FOR a[c[i]]++; return 0; }
