// Times a call by the best of many short trials, so that other work on the machine does not count.
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1e9 + time.tv_nsec;
}

// The number of the next loop to time, from standard input, or -1 if there is none below `count`.
static int next_loop(int count) {
  int index;
  return scanf("%d", &index) == 1 && index < count ? index : -1;
}

// Prints the checksum, and the nanoseconds of one of the calls that `repeat_calls` makes.
static void report(long long checksum, void (*repeat_calls)(int count)) {
  const double trial = 100e3, budget = 1.5e6;
  double best = 1e18, spent = 0;
  for (int count = 1, trials = 0; trials < 2 || spent < budget;) {
    double start = now();
    repeat_calls(count);
    double taken = now() - start;
    spent += taken;
    if (taken < trial) {
      count *= 2;
      continue;
    }
    trials++;
    if (taken / count < best) best = taken / count;
  }
  printf("%lld %f\n", checksum, best);
  fflush(stdout);
}
