// Nests that take each way through the outer-loop vectorizer.
#include "case.h"

#define SQUARE (SIDE * SIDE)
#define EACH(i, m) for (usize i = 0; i < (m); i++)

CASE(int_indices, f32, f32, f32, SQUARE) { int m = SIDE; for (int i = 0; i < m; i++) for (int j = 0; j < m; j++) { f32 s = 0; for (int k = 0; k < m; k++) s += b[i * m + k] * c[k * m + j]; a[i * m + j] = s; } return 0; }
CASE(unsigned_indices, f32, f32, f32, SQUARE) { u32 m = SIDE; for (u32 j = 0; j < m; j++) { f32 s = 0; for (u32 k = 0; k < m; k++) s += b[k * m + j] * c[k]; a[j] = s; } return 0; }
CASE(by_pointers, f64, f64, f64, SQUARE + SIDE) { usize m = SIDE; EACH(j, m) { f64 s = 0, *p = b + j; EACH(k, m) s += *p, p += m; a[j] = s; } return 0; }
CASE(upward_rows, f32, f32, f32, SQUARE) { usize m = SIDE; EACH(j, m) { f32 s = 0; for (usize k = m; k-- > 0;) s = s * 0.5f + b[k * m + j]; a[j] = s; } return 0; }
CASE(lanes_downward, f32, f32, f32, SQUARE) { usize m = SIDE; for (usize j = m; j-- > 0;) { f32 s = 0; EACH(k, m) s += b[k * m + j]; a[j] = s; } return 0; }
CASE(two_inner_loops, f32, f32, f32, SQUARE) { usize m = SIDE; EACH(j, m) { f32 s = 0; EACH(k, m) s += b[k * m + j]; s /= m; EACH(k, m) a[k * m + j] = b[k * m + j] - s; } return 0; }
CASE(ragged_columns, f32, f32, u8, SQUARE) { usize m = SIDE; EACH(j, m) { f32 s = 0; EACH(k, j) s += b[k * m + j]; a[j] = s; } return 0; }
CASE(lengths_by_data, f32, f32, u8, n + 16) { FOR { f32 s = 1; EACH(k, c[i] & 15u) s = s * 0.5f + b[i + k]; a[i] = s; } return 0; }
CASE(newton_steps, f32, f32, u8, n) { FOR { f32 x = 1, t = b[i] * b[i] + 0.1f; for (int k = 0; k < 20 && __builtin_fabsf(x * x - t) > 1e-4f; k++) x = (x + t / x) * 0.5f; a[i] = x; } return 0; }
CASE(some_lanes_only, f32, f32, u8, SQUARE) { usize m = SIDE; EACH(j, m) if (c[j] & 1) { f32 s = 0; EACH(k, m) s += b[k * m + j]; a[j] = s; } return 0; }
CASE(sum_of_rows, f32, f32, f32, SQUARE) { usize m = SIDE; f32 all = 0; EACH(i, m) { f32 s = 0; EACH(j, m) s += b[i * m + j] * c[j]; all += s * s; } return all * 64; }
CASE(rows_by_rows, f64, f64, f64, SQUARE) { usize m = SIDE; EACH(i, m) { f64 s = 0; EACH(j, m) s += b[i * m + j] * c[i * m + j]; a[i] = s; } return 0; }
CASE(scan_each_row, f32, f32, f32, SQUARE) { usize m = SIDE; EACH(i, m) { f32 s = 0; EACH(j, m) a[i * m + j] = s += b[i * m + j]; } return 0; }
CASE(diagonal_dependence, f32, f32, f32, SQUARE + 1) { usize m = SIDE; EACH(j, m) for (usize i = 1; i < m; i++) a[i * m + j + 1] = a[(i - 1) * m + j] * 0.5f + b[j]; return 0; }
CASE(forward_substitution, f32, f32, f32, SQUARE) { usize m = SIDE; EACH(i, m) { f32 s = c[i]; EACH(j, i) s -= b[i * m + j] * a[j] * 0.1f; a[i] = s; } return 0; }
CASE(transposed_times_vector, f64, f64, f64, SQUARE) { usize m = SIDE; EACH(i, m) EACH(j, m) a[j] += b[i * m + j] * c[i]; return 0; }
CASE(three_by_three, f32, f32, f32, SQUARE + 9) { usize m = SIDE; if (m > 2) EACH(y, m - 2) EACH(x, m - 2) { f32 s = 0; EACH(v, 3) EACH(u, 3) s += b[(y + v) * m + x + u] * c[v * 3 + u]; a[y * m + x] = s; } return 0; }
CASE(elimination, u32, u32, u32, SQUARE) { usize m = SIDE; EACH(i, m) EACH(j, m) a[i * m + j] -= a[i * m + i / 2] * b[j]; return 0; }
CASE(int_stencil, f32, f32, f32, SQUARE + 9) { int m = SIDE; for (int y = 1; y < m - 1; y++) for (int x = 1; x < m - 1; x++) { f32 s = 0; for (int v = 0; v < 3; v++) for (int u = 0; u < 3; u++) s += b[(y + v - 1) * m + x + u - 1] * c[v * 3 + u]; a[y * m + x] = s; } return 0; }
CASE(padded_stencil, f32, f32, f32, SQUARE + 25) { int m = SIDE, r = 1 + n % 2; for (int y = 0; y < m; y++) for (int x = 0; x < m; x++) { f32 s = 0; for (int v = -r; v <= r; v++) for (int u = -r; u <= r; u++) if (y + v >= 0 && y + v < m && x + u >= 0 && x + u < m) s += b[(y + v) * m + x + u] * c[(v + r) * 5 + u + r]; a[y * m + x] = s; } return 0; }
CASE(clamped_filter, f32, f32, f32, n + 41) { i64 m = n, r = 17 + n % 3; for (i64 x = 0; x < m; x++) { f32 s = 0; for (i64 u = -r; u <= r; u++) { i64 at = x + u < 0 ? 0 : x + u; s += b[at > m - 1 ? m - 1 : at] * c[u + r]; } a[x] = s; } return 0; }
CASE(causal_filter, f32, f32, f32, n + 24) { usize taps = 20 + n % 3; f32 all = 0; FOR { f32 s = 0; EACH(t, taps) if (t <= i) s += b[i - t] * c[t]; a[i] = s, all += s; } a[n] = all; return 0; }
CASE(lagged_products, f64, f64, f64, 3 * SIDE) { usize m = SIDE; EACH(lag, m) { f64 s = 0; for (usize i = lag; i < 3 * m; i++) s += b[i] * b[i - lag]; a[lag] = s; } return 0; }
CASE(triangle_of_rows, f32, f32, f32, 2 * SQUARE) { usize m = SIDE; EACH(i, m) { f32 s = 0; EACH(j, m + i) s += b[2 * i * m + j] * c[j]; a[i] = s; } return 0; }
CASE(smooth_rows_in_place, f64, f64, f64, SQUARE) { usize m = SIDE; EACH(i, m) { f64 s = 0; EACH(j, m) a[i * m + j] = s = s * 0.5 + a[i * m + j]; } return 0; }
CASE(symmetric, f32, f32, f32, SQUARE) { usize m = SIDE; EACH(i, m) for (usize j = i; j < m; j++) { f32 s = 0; EACH(k, m) s += b[k * m + i] * b[k * m + j]; a[i * m + j] = s, a[j * m + i] = s + 1; } return 0; }

// A store might change any field of these, so each is loaded again and again.
typedef struct __attribute__((may_alias)) { f32 *data; usize rows, columns; } Matrix;
#define AT(m, row, column) (m)->data[(row) * (m)->columns + (column)]
#define MATRICES Matrix *x = (Matrix *)c, *y = x + 1; *x = (Matrix){a, SIDE, SIDE}, *y = (Matrix){b, SIDE, SIDE}; observe(0)
void observe(f64);
CASE(product_of_records, f32, f32, u64, SQUARE + 6) { MATRICES; EACH(i, x->rows) EACH(j, x->columns) { f32 s = 0; EACH(k, y->rows) s += AT(y, i, k) * AT(y, k, j); AT(x, i, j) = s * 0.01f; } return 0; }
CASE(record_is_overwritten, u64, u64, u64, SQUARE + 41) { u64 m = SIDE, *rows = a + m / 2; *rows = m; observe(0); EACH(j, m) { u64 s = 0; EACH(k, *rows) s += b[k * m + j]; a[j] = s % (m + 1); } return 0; }
CASE(walking_pointers, f32, f32, f32, SQUARE) { usize m = SIDE; f32 *out = a; for (f32 *column = c; column < c + m; column++) { f32 s = 0, *p = b, *q = column; for (usize k = m; k--; q += m) s += *p++ * *q; *out++ = s; } return 0; }
CASE(pooling, f32, f32, f32, SQUARE) { int m = SIDE, h = m / 2; for (int y = 0; y < h; y++) for (int x = 0; x < h; x++) { f32 most = -9; for (int v = 0; v < 2; v++) for (int u = 0; u < 2; u++) { f32 it = b[(2 * y + v) * m + 2 * x + u]; if (it > most) most = it; } a[y * h + x] = most; } return 0; }
CASE(all_other_bodies, f32, f32, f32, 2 * SIDE) { usize m = SIDE; EACH(i, m) { f32 s = 0; EACH(j, m) if (i != j) s += c[j] * (b[2 * j] - b[2 * i]); a[i] = s; } return 0; }
CASE(rounded_means, i32, i16, i16, SQUARE) { int m = SIDE; for (int j = 0; j < m; j++) { i32 s = 0; for (int k = 0; k < m; k++) s += b[k * m + j]; a[j] = s / (i32)(n % 5 * 2 - 3); } return 0; }
