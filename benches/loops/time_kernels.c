// Usage: time_kernels N. For each kernel's number that it reads, prints a line with its checksum and
// the nanoseconds of a call.
#include "../driver.c"
#include "timer.h"

// Its work grows faster than its input.
enum { MATMUL = 21, MATMUL_MOST = 1 << 20 };

static i32 kernel, length;
static usize side;

static void repeat_calls(int count) { repeat(kernel, length, side, count); }

int main(int argc, char **argv) {
  i32 n = argc >= 2 ? atoi(argv[1]) : -1;
  if (n < 0 || n > MAX) return fprintf(stderr, "usage: time_kernels N, up to %d\n", MAX), 2;
  fill_inputs();
  while ((kernel = next_loop(KERNELS)) >= 0) {
    length = kernel == MATMUL && n > MATMUL_MOST ? MATMUL_MOST : n;
    side = square_root(length);
    clear_output();
    report(checksum(repeat(kernel, length, side, 1)), repeat_calls);
  }
}
