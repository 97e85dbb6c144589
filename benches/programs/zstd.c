#include "common.h"
#include <zstd.h>

static size_t packed_size;

TIMED(compress_hard) { return checksum(packed, ZSTD_compress(packed, sizeof packed, text(), size, 12)); }

TIMED(compress) {
  packed_size = ZSTD_compress(packed, sizeof packed, text(), size, 3);
  return checksum(packed, packed_size);
}

TIMED(decompress) { return checksum(unpacked, ZSTD_decompress(unpacked, size, packed, packed_size)); }
