// FP8 quantisation with a float32 scale for each tile.
#include <limits>

#include "fp8/formats.h"

#include "core/floats.h"
#include "core/lanes.h"
#include "core/parallel.h"

namespace compat {
namespace {

float from_bits(int32_t bits) { return Vec<float>(Sizes{} + bits)[0]; }
int32_t bits_of(float value) { return Sizes(splat(value))[0]; }

// The scale that takes `amax` to `top`.
float fitted_scale(float amax, float top, bool power_of_two) {
  if (amax == 0 || amax == std::numeric_limits<float>::infinity()) return 1;
  const float scale = std::min(top / amax, std::numeric_limits<float>::max());
  return power_of_two ? from_bits(bits_of(scale) & kInfinity) : scale;
}

// Outputs the bytes, and the inverse scale of each tile of `height` by `width` values.
void fp8_tile_quantize(Call& call, Tensor input, int64_t height, int64_t width,
                       int64_t fraction_bits, bool power_of_two, double least_amax) {
  require((height == 1 || height == kTile) && (width == 1 || width == kTile), "unknown tile");
  const Fp8 format(fraction_bits);
  const float top = from_bits(format.largest()), least = float(least_amax);
  const int64_t rows = input.sizes(2)[0], size = input.shape[1];
  const int64_t bands = ceil_div(rows, height), tiles = ceil_div(size, width);
  const auto x = reader<float>(input, input.shape);
  uint8_t* bytes = call.output<uint8_t>(input.shape);
  float* inverses = call.output<float>({bands, tiles});

  parallel_rows(call.threads, bands, height * size, [=](int64_t first_band, int64_t last_band) {
    // For each column, the bits of its amax in the band, and then those of its scale.
    Buffer<int32_t> columns(size + kLanes<float>);
    int32_t* held = columns.data();
    for (int64_t band = first_band; band < last_band; ++band) {
      const int64_t first = band * height * size;
      const int64_t last = std::min(rows * size, first + height * size);
      std::fill_n(held, size + kLanes<float>, 0);
      for (int64_t at = first; at < last; at += size)
        for_vectors<float>(0, size, [=](int64_t i, int64_t left) INLINED {
          const Sizes bits = size_bits(x.load(at + i, left));
          store(held + i, larger(load(held + i), bits > kInfinity ? Sizes{} : bits));
        });
      for (int64_t tile = 0; tile < tiles; ++tile) {
        int32_t *begin = held + tile * width, *end = std::min(begin + width, held + size), amax = 0;
        for (const int32_t* column = begin; column < end; ++column) amax = std::max(amax, *column);
        const float scale = fitted_scale(std::max(from_bits(amax), least), top, power_of_two);
        inverses[band * tiles + tile] = 1 / scale;
        std::fill(begin, end, bits_of(scale));
      }
      for (int64_t at = first; at < last; at += size)
        for_vectors<float>(0, size, [=](int64_t i, int64_t left) INLINED {
          const Vec<float> scaled = x.load(at + i, left) * Vec<float>(load(held + i));
          store_bytes(bytes + at + i, format.encode(scaled), left);
        });
    }
  });
}
EXPORT(fp8_tile_quantize);

}  // namespace
}  // namespace compat
