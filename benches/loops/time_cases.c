// Usage: time_cases N DATA. For each number that it reads, prints a line with the checksum of that loop in
// the file named by -DCASES, and the nanoseconds of a call.
#include <string.h>
#include "../kernels.h"
#include "timer.h"

typedef i64 loop(void *, void *, void *, usize);
typedef struct { usize size; int is_float; } element;
typedef struct { loop *run; usize (*span)(usize); element arrays[3]; } timed;
static timed cases[128];
static int case_count;

#define ELEMENT(T) {sizeof(T), (T)0.5 != 0}
#define CASE(name, A, B, C, span)                                                      \
  loop name;                                                                           \
  static usize span_##name(usize n) { return span; }                                   \
  __attribute__((constructor)) static void add_##name(void) {                          \
    cases[case_count++] = (timed){name, span_##name, {ELEMENT(A), ELEMENT(B), ELEMENT(C)}}; \
  }                                                                                    \
  __attribute__((unused)) static i64 unused_##name(A *a, B *b, C *c, usize n)
#include CASES

void observe(f64 x) { (void)x; }

// The arrays lie at different offsets in a page, as a loop's usually do.
enum { ROOM = (1 << 17) + 1344 };
static u8 arrays[3][ROOM] __attribute__((aligned(64)));
static const timed *current;
static usize length;
static enum { RANDOM, ZEROS, LARGE, RISING } data;

static void fill(u8 *array, element kind, u32 *seed) {
  for (usize i = 0; i < current->span(length); i++) {
    *seed ^= *seed << 13, *seed ^= *seed >> 17, *seed ^= *seed << 5;
    u64 bits = *seed * 0x9e3779b97f4a7c15ull >> 7;
    f64 wide = (i32)*seed % 4096 / 4096.0;
    if (data == ZEROS) bits = 0, wide = 0;
    if (data == LARGE) bits = -3ull >> (65 - 8 * kind.size), wide = 0.9999;
    if (data == RISING) bits = i, wide = i / 1024.0 - 0.5;
    f32 narrow = wide;
    memcpy(array + i * kind.size, !kind.is_float ? (void *)&bits : kind.size == 4 ? (void *)&narrow : &wide, kind.size);
  }
}

static void repeat_calls(int count) {
  while (count--) current->run(arrays[0], arrays[1], arrays[2], length);
}

int main(int argc, char **argv) {
  if (argc != 3) return fputs("usage: time_cases N DATA\n", stderr), 2;
  length = atoi(argv[1]), data = atoi(argv[2]);
  for (int index; (index = next_loop(case_count)) >= 0;) {
    current = cases + index;
    if (current->span(length) * sizeof(u64) > ROOM) return fputs("N is too large\n", stderr), 2;
    u32 seed = 2463534242u;
    for (int k = 0; k < 3; k++) fill(arrays[k], current->arrays[k], &seed);
    u64 sum = current->run(arrays[0], arrays[1], arrays[2], length);
    for (int k = 0; k < 3; k++)
      for (usize i = 0; i < current->span(length) * current->arrays[k].size; i++) sum = sum * 31 + arrays[k][i];
    report(sum, repeat_calls);
  }
}
