// What the drivers of real programs share. Each `TIMED` function takes a size and gives a checksum.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define TIMED(name) __attribute__((export_name("time_" #name))) uint32_t time_##name(uint32_t size)

enum { LARGEST = 1 << 22 };

static uint32_t next(uint32_t *seed) {
  *seed ^= *seed << 13;
  *seed ^= *seed >> 17;
  return *seed ^= *seed << 5;
}

// It looks at few bytes, so that it takes no part in the time.
static uint32_t checksum(const void *bytes, size_t size) {
  uint32_t sum = size;
  for (size_t i = 0; i < size; i += 61) sum = sum * 31 + ((const uint8_t *)bytes)[i];
  return sum;
}

// `LARGEST` bytes of words, of which some are far more common than others.
static char *text(void) {
  static char *made;
  if (made) return made;
  made = malloc(LARGEST + 16);
  for (uint32_t at = 0, seed = 1; at < LARGEST;) {
    uint32_t word = 1 + next(&seed) % (1 + next(&seed) % (1 + next(&seed) % 5000));
    for (uint32_t letters = 2 + word % 9, spelling = word * 2654435761u; letters--;)
      made[at++] = 'a' + next(&spelling) % 26;
    made[at++] = next(&seed) % 12 ? ' ' : '\n';
  }
  return made;
}

static char packed[LARGEST + LARGEST / 8], unpacked[LARGEST];
