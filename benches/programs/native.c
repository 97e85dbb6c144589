// Times a driver's `TIMED` functions in two shared objects: `native STOCK.so OURS.so SIZE NAME...`.
// The sides take turns, and the shortest run counts.
#include <dlfcn.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { TURNS = 100 };

typedef uint32_t Timed(uint32_t size);

static double microseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

static Timed *find(const char *path, const char *name) {
  void *library = dlopen(path, RTLD_NOW);
  Timed *timed = library ? dlsym(library, name) : NULL;
  if (!timed) {
    fprintf(stderr, "%s\n", dlerror());
    exit(1);
  }
  return timed;
}

int main(int count, char **arguments) {
  if (count < 4) {
    fputs("usage: native STOCK.so OURS.so SIZE NAME...\n", stderr);
    return 2;
  }
  uint32_t size = atoi(arguments[3]);
  for (char **name = arguments + 4; *name; name++) {
    Timed *sides[] = {find(arguments[1], *name), find(arguments[2], *name)};
    if (sides[0](size) != sides[1](size)) {
      fprintf(stderr, "the checksums of %s differ\n", *name);
      return 1;
    }
    double least[] = {INFINITY, INFINITY};
    for (int turn = 0; turn < 2 * TURNS; turn++) {
      double start = microseconds();
      sides[turn % 2](size);
      least[turn % 2] = fmin(least[turn % 2], microseconds() - start);
    }
    printf("%-20s %7u %10.1f %10.1f %7.2fx\n", *name, size, least[0], least[1], least[0] / least[1]);
  }
}
