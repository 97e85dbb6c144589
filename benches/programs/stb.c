// The size is that of the image in bytes.
#include "common.h"
#define STB_IMAGE_IMPLEMENTATION
#define STB_IMAGE_RESIZE_IMPLEMENTATION
#define STB_IMAGE_WRITE_IMPLEMENTATION
#include <math.h>
#include <stb/stb_image.h>
#include <stb/stb_image_resize.h>
#include <stb/stb_image_write.h>

static int side, packed_size;

// A square of slopes and noise, with three bytes for each pixel.
static uint8_t *image(uint32_t size) {
  static uint8_t pixels[LARGEST];
  if (side == (int)sqrt(size / 3)) return pixels;
  side = sqrt(size / 3);
  for (uint32_t at = 0, seed = 1; at < side * side * 3; at++)
    pixels[at] = at / 3 % side * (at % 3) / 2 + at / 3 / side + next(&seed) % 6;
  return pixels;
}

static void append(void *context, void *bytes, int size) {
  memcpy(packed + packed_size, bytes, size);
  packed_size += size;
}

static uint32_t decode(void) {
  int width, height, channels;
  uint8_t *pixels = stbi_load_from_memory((uint8_t *)packed, packed_size, &width, &height, &channels, 3);
  uint32_t sum = checksum(pixels, width * height * 3);
  free(pixels);
  return sum;
}

TIMED(encode_png) {
  uint8_t *pixels = image(size);
  packed_size = 0;
  stbi_write_png_to_func(append, 0, side, side, 3, pixels, 0);
  return checksum(packed, packed_size);
}

TIMED(decode_png) { return decode(); }

TIMED(encode_jpeg) {
  uint8_t *pixels = image(size);
  packed_size = 0;
  stbi_write_jpg_to_func(append, 0, side, side, 3, pixels, 85);
  return checksum(packed, packed_size);
}

TIMED(decode_jpeg) { return decode(); }

TIMED(resize) {
  uint8_t *pixels = image(size);
  int smaller = side * 2 / 3;
  stbir_resize_uint8(pixels, side, side, 0, (uint8_t *)unpacked, smaller, smaller, 0, 3);
  return checksum(unpacked, smaller * smaller * 3);
}
