// Calls each kernel once on 1021 elements, for an emulator to trace, and prints its checksum.
#include "../driver.c"
#include <stdio.h>

int main(void) {
  fill_inputs();
  for (i32 kernel = 0; kernel < KERNELS; kernel++) {
    clear_output();
    printf("%llu\n", checksum(repeat(kernel, 1021, square_root(1021), 1)));
  }
}
