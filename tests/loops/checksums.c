// Prints the checksum of each benchmark kernel at several lengths.
#include <stdio.h>

long long run(int kernel, int n, int reps);

int main(void) {
  static const int lengths[] = {0, 1, 7, 64, 129, 1021};
  for (int kernel = 0; kernel < 22; kernel++)
    for (int i = 0; i < 6; i++) printf("%d %d: %lld\n", kernel, lengths[i], run(kernel, lengths[i], 2));
}
