// Loops as query engines, safe languages and numeric C really have them.
#include "case.h"

// Bounds checks: exits that can be counted before the loop.
CASE(checked_index, u32, u32, u8, n + 1) {
  usize length = n - (*c & 1) * (n / 3);
  FOR {
    if (i >= length) return -1;
    a[i] = b[i] * 5;
  }
  return 0;
}

// Exits that depend on the data. The second one stops just short of an unmapped page.
CASE(checked_add, u32, u32, u32, n) {
  FOR {
    u32 sum = (b[i] >> 8) + c[i];
    if (sum < c[i]) return i;
    a[i] = sum;
  }
  return -1;
}
CASE(find_terminator, u8, u8, u8, n + 1) {
  a[n] = 0;
  for (usize i = 0; i < n + 1000; i++)
    if (a[i] == 0) return i;
  return -1;
}

CASE(selection_vector, u32, i32, i32, n) { usize count = 0; FOR if (b[i] < c[i]) a[count++] = i; return count; }
CASE(null_bitmap, i32, i32, u8, n) { i64 s = 0; FOR if (c[i / 8] >> (i % 8) & 1) s += a[i]; return s; }
CASE(invariant_branch, u32, u32, u8, n + 256) { int indirect = n & 1; FOR a[i] = (indirect ? b[c[i]] : b[i]) + 1; return 0; }
CASE(accumulator_in_memory, u64, u64, u64, n + 1) { FOR *a += b[i] ^ c[i]; return 0; }

// Other spellings of the same kinds.
CASE(length, u16, u16, u8, n + 1) { a[n] = 0; u16 *p = a; while (*p) p++; return p - a; }
CASE(mismatch, u8, u8, u8, n + 1) {
  FOR b[i] = a[i] = i;
  a[n] = 1, b[n] = 2;
  for (usize i = 0; i <= n; i++)
    if (a[i] != b[i]) return i;
  return -1;
}
CASE(find_last, u8, u8, u8, n + 1) { a[0] = 7; usize i = n; while (a[i] != 7) i--; return i; }
CASE(copy_until, u8, u8, u8, n + 1) { c[n] = 0; usize i = 0; for (; c[i]; i++) a[i] = c[i] ^ 1; return i; }
CASE(checked_gather, u32, u32, u8, n + 256) { FOR { if (c[i] >= 254) return i; a[i] = b[c[i]]; } return -1; }
CASE(two_checks, u8, u8, u8, n) { FOR { if (b[i] == 3) return i; a[i] = b[i]; if (c[i] == 4) return ~i; } return 0; }
CASE(branchless_selection, u16, u8, u8, n + 1) { u32 count = 0; FOR { a[count] = i; count += b[i] < c[i]; } return count; }
CASE(filter_by_pointer, f64, f64, u8, n) { f64 *out = a; FOR if (b[i] > 0) *out++ = b[i]; return out - a; }
CASE(remove_in_place, u8, u8, u8, n) { int count = 0; FOR if (a[i] > 99) a[count++] = a[i]; return count; }
CASE(partition, u32, u32, u32, n) { usize low = 0, high = 0; FOR if (c[i] >> 31) a[high++] = c[i]; else b[low++] = i; return high; }
CASE(word_bitmap, i32, i32, u64, n) { FOR a[i] = c[i / 64] & 1ull << i % 64 ? b[i] : -1; return 0; }
CASE(offset_bitmap, u8, u8, u8, n + 8) { usize k = *b & 31, s = 0; FOR s += c[(i + k) >> 3] >> ((i + k) & 7) & 1; return s; }
CASE(two_flags, u32, u32, u8, n + 2) {
  FOR { u32 x = b[i]; if (c[0] & 1) a[i] = x * x; else if (c[1] & 1) a[i] += x; }
  return 0;
}
CASE(row_sums, f32, f32, f32, n + 1) { FOR { *a += b[i] * c[i]; } return 0; }
CASE(count_in_memory, u32, u32, u32, n + 1) { FOR if (b[i] & 1) *a += c[i]; return 0; }
CASE(bound_in_memory, u64, u64, u32, n + 1) { *c = n; for (u32 i = 0; i < *c; i++) b[i] = i * 3 % 8; return 0; }
CASE(two_bitmaps, i32, u8, u8, n) { i64 s = 0; FOR if (b[i / 8] >> i % 8 & 1 && c[i / 8] >> i % 8 & 1) s += a[i]; return s; }
CASE(int_bitmap, i32, i32, u8, n) { u32 s = 0; for (int i = 0; i < (int)n; i++) if (c[i / 8] & 1 << i % 8) s += a[i]; return s; }
CASE(joined_bitmaps, i32, u8, u8, n) { u32 s = 0; FOR if ((b[i >> 3] & ~c[i >> 3]) >> (i & 7) & 1) s += a[i]; return s; }
CASE(checked_selection, u32, i32, u8, n + 1) {
  usize count = 0, room = *c & 1 ? n : n / 4;
  FOR if (b[i] > 0) {
    if (count >= room) return -1;
    a[count++] = i;
  }
  return count;
}
CASE(first_matches, u32, i32, u8, n) { usize count = 0; FOR if (b[i] > 0) { a[count++] = i; if (count == 100) return i; } return count; }
CASE(greatest_in_memory, i32, i32, u8, n + 1) { FOR if (b[i] > *a) *a = b[i]; return 0; }
CASE(least_valid_in_memory, f32, f32, u8, n + 1) { f32 least = 0; FOR if (c[i] & 1 && b[i] < least) *a = least = b[i]; return 0; }
CASE(compare_strings, u8, u8, u8, n + 1) {
  FOR c[i] = a[i] |= 1;
  a[n] = c[n] = 0;
  while (*a && *a == *c) a++, c++;
  return *a - *c;
}
CASE(find_in_string, u16, u16, u16, n + 1) {
  a[n] = 0;
  for (u16 *p = a, key = *c; *p; p++)
    if (*p == key) return p - a;
  return -1;
}
CASE(either_selection, u32, i32, i32, n) { usize count = 0; FOR if (b[i] > 0 || c[i] > 0) a[count++] = i; return count; }
CASE(both_selection, u32, i32, i32, n) { i64 count = 0; FOR if (b[i] > 0 && c[i] > 0) a[count++] = i; return count; }
CASE(limited_selection, u32, i32, u8, n) { usize count = 0; for (usize i = 0; i < n && count < n / 3; i++) if (b[i] > 0) a[count++] = i; return count; }
CASE(selection_count_in_memory, u32, i32, u64, n + 1) { *c = 0; FOR if (b[i] > 0) a[(*c)++] = i; return 0; }
CASE(greatest_valid_in_memory, i32, i32, u8, n + 1) { FOR if (c[i] & 1 && b[i] > *a) *a = b[i]; return 0; }
CASE(sum_kept_in_memory, u64, u32, u8, n + 1) { u64 sum = 0; FOR if (b[i] < 1 << 26) *a = sum += b[i]; return 0; }
CASE(low_bits_in_memory, u16, u32, u8, n + 1) { u32 sum = 0; FOR *a = sum += b[i]; return sum; }
CASE(position_in_memory, u64, f32, u8, n + 1) { f32 most = 0.9; FOR if (b[i] > most) most = b[i], *a = i; return 0; }
CASE(constant_or_column, u32, u32, u32, n + 1) { FOR a[i] = b[n & 1 ? 0 : i] + c[n & 2 ? 0 : i]; return 0; }
