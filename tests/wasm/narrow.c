// Minima and maxima of types that are narrower than any of Wasm's.
#include "../loops/case.h"

CASE(brightest, u8, u8, u8, n) { u8 most = *a; FOR if (b[i] > most) most = b[i]; return most; }
CASE(lowest, i8, i8, u8, n) { i8 least = 127; FOR least = b[i] < least ? b[i] : least; return least; }
CASE(range, i16, i16, u8, n + 2) {
  i16 least = *b, most = *b;
  FOR {
    if (b[i] < least) least = b[i];
    if (b[i] > most) most = b[i];
  }
  return most - least;
}
CASE(peak, i16, i16, u8, n) {
  u16 most = 0;
  FOR {
    u16 size = b[i] < 0 ? -b[i] : b[i];
    if (size > most) most = size;
  }
  return most;
}
CASE(greatest_valid, i16, i16, u8, n) { i16 most = -32768; FOR if (c[i] & 1 && b[i] > most) most = b[i]; return most; }
CASE(position, i16, i16, u8, n) { i16 least = *b; usize at = 0; FOR if (b[i] < least) least = b[i], at = i; return at; }
CASE(in_memory, i16, i16, u8, n) { FOR if (b[i] > *a) *a = b[i]; return 0; }
CASE(always_stored, u8, u8, u8, n) { FOR *a = b[i] < *a ? b[i] : *a; return 0; }
CASE(valid_in_memory, i16, i16, u8, n) { FOR if (c[i] & 1 && b[i] > *a) *a = b[i]; return 0; }
CASE(each_row, i16, i16, u8, n * n / 128) {
  for (usize row = 0; row < n / 128; row++) {
    i16 most = -32768;
    FOR if (c[i] & 1 && b[row * n + i] > most) most = b[row * n + i];
    a[row] = most;
  }
  return 0;
}
