// Compares each CASE of the file named by -DCASES with the linked function of
// the same name, over many lengths and overlaps. Exits 1 on any difference.
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include "../../benches/kernels.h"

typedef i64 loop(void *, void *, void *, usize);
typedef struct { usize size; int is_float; } element;
typedef struct { const char *name; loop *tested, *scalar; usize (*span)(usize); element e[3]; int overlaps; } test;
static test tests[128];
static int count;

#define ELEMENT(T) {sizeof(T), (T)0.5 != 0}
#define CASE(name, A, B, C, span)                                                                  \
  loop name;                                                                                       \
  static i64 scalar_##name(A *, B *, C *, usize);                                                  \
  static usize span_##name(usize n) { return span; }                                               \
  __attribute__((constructor)) static void add_##name(void) {                                      \
    tests[count++] = (test){#name, name, (loop *)scalar_##name, span_##name,                       \
                            {ELEMENT(A), ELEMENT(B), ELEMENT(C)}, __builtin_types_compatible_p(A, B)}; \
  }                                                                                                \
  static i64 scalar_##name(A *a, B *b, C *c, usize n)
#include CASES

void observe(f64 x) { (void)x; }

enum { ARENA = 1 << 16 };
static u8 *end[3], wanted[3][ARENA];
static char where[128];

static void crashed(int signal) { dprintf(1, "%s: signal %d\n", where, signal), _exit(1); }

// `shift` is how many elements `b` lies above `a`, or APART.
enum { APART = 1000 };
static int agrees(const test *t, usize n, int shift) {
  usize span = t->span(n), length[3];
  u8 *p[3];
  for (int k = 0; k < 3; k++) p[k] = end[k] - span * t->e[k].size, length[k] = (span + 48) * t->e[k].size;
  if (shift != APART) {
    p[1] = p[0] - (shift < 0 ? -shift : 0) * t->e[0].size;
    p[0] -= (shift > 0 ? shift : 0) * t->e[0].size;
  }
  snprintf(where, sizeof where, "%s, n = %zu, shift %d", t->name, n, shift);
  i64 result[2];
  for (int tested = 0; tested < 2; tested++) {
    u32 r = n * 2654435761u + 1;
    for (int k = 0; k < 3; k++)
      for (u8 *at = end[k] - length[k]; at < end[k]; at += t->e[k].size) {
        r ^= r << 13, r ^= r >> 17, r ^= r << 5;
        u64 bits = r * 0x9e3779b97f4a7c15ull >> 7;
        f64 d = (i32)r % 4096 / 4096.0;
        f32 f = d;
        memcpy(at, !t->e[k].is_float ? (void *)&bits : t->e[k].size == 4 ? (void *)&f : (void *)&d, t->e[k].size);
      }
    result[tested] = (tested ? t->tested : t->scalar)(p[0], p[1], p[2], n);
    for (int k = 0; k < 3; k++)
      if (!tested) memcpy(wanted[k], end[k] - length[k], length[k]);
      else if (memcmp(wanted[k], end[k] - length[k], length[k])) return 0;
  }
  return result[0] == result[1];
}

int main(void) {
  signal(SIGSEGV, crashed), signal(SIGILL, crashed), signal(SIGFPE, crashed);
  for (int k = 0; k < 3; k++) {
    end[k] = (u8 *)mmap(0, 2 * ARENA, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + ARENA;
    mprotect(end[k], ARENA, PROT_NONE);
  }
  static const usize lengths[] = {0, 1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 255, 256, 257, 1021};
  static const int shifts[] = {APART, 0, 1, -1, 3, -3, 8, -8, 33, -33};
  int failed = 0;
  for (const test *t = tests; t < tests + count; t++) {
    int ok = 1;
    for (usize i = 0; ok && i < sizeof lengths / sizeof *lengths; i++)
      for (usize s = 0; ok && s < (t->overlaps ? sizeof shifts / sizeof *shifts : 1); s++) ok = agrees(t, lengths[i], shifts[s]);
    if (!ok) printf("%s: differs\n", where), failed++;
  }
  printf("%d of %d loops agree\n", count - failed, count);
  return failed != 0;
}
