#include "common.h"
#include <lz4.h>
#include <lz4hc.h>

static int packed_size;

TIMED(compress_hard) { return checksum(packed, LZ4_compress_HC(text(), packed, size, sizeof packed, 9)); }

TIMED(compress) {
  packed_size = LZ4_compress_default(text(), packed, size, sizeof packed);
  return checksum(packed, packed_size);
}

TIMED(decompress) { return checksum(unpacked, LZ4_decompress_safe(packed, unpacked, packed_size, size)); }
