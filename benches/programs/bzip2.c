#include "common.h"
#include <bzlib.h>

static unsigned packed_size;

void bz_internal_error(int code) { abort(); }

TIMED(compress) {
  packed_size = sizeof packed;
  if (BZ2_bzBuffToBuffCompress(packed, &packed_size, text(), size, 9, 0, 0)) abort();
  return checksum(packed, packed_size);
}

TIMED(decompress) {
  if (BZ2_bzBuffToBuffDecompress(unpacked, &size, packed, packed_size, 0, 0)) abort();
  return checksum(unpacked, size);
}
