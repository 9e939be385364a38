// FP8 quantisation, with one scale for a tensor or one for each block of 32 values.
#include "fp8/formats.h"

#include "core/floats.h"
#include "core/lanes.h"
#include "core/parallel.h"

namespace compat {
namespace {

constexpr int64_t kBlock = 32, kPiece = 1 << 15;

// Calls `visit(index, left, vector)` on each vector of `input`, and outputs the largest size.
template <class Visit>
void visit_and_measure(Call& call, const Tensor& input, Visit visit) {
  const auto x = reader<float>(input, input.shape);
  float* amax = call.output<float>({});
  std::vector<int32_t> pieces(ceil_div(input.count(), kPiece) + 1);
  parallel_ranges(call.threads, input.count(), kPiece, [&, x, visit](int64_t begin, int64_t end) {
    Sizes largest{};
    for_vectors<float>(begin, end, [&, x, visit](int64_t i, int64_t left) INLINED {
      const Vec<float> value = x.load(i, left);
      largest = larger(largest, size_bits(value));
      visit(i, left, value);
    });
    pieces[begin / kPiece] = max_lanes<int32_t>(largest);
  });
  std::memcpy(amax, &*std::max_element(pieces.begin(), pieces.end()), sizeof(float));
}

void fp8_amax(Call& call, Tensor input) {
  visit_and_measure(call, input, [](int64_t, int64_t, Vec<float>) {});
}
EXPORT(fp8_amax);

void fp8_quantize(Call& call, Tensor input, Tensor scale, int64_t fraction_bits) {
  const Fp8 format(fraction_bits);
  const float factor = *scale.dense<float>({});
  uint8_t* bytes = call.output<uint8_t>(input.shape);
  visit_and_measure(call, input, [=](int64_t i, int64_t left, Vec<float> value) INLINED {
    store_bytes(bytes + i, format.encode(value * factor), left);
  });
}
EXPORT(fp8_quantize);

Ints scales_shape(const Ints& shape, bool down_columns, int64_t block = kBlock) {
  return down_columns ? Ints{ceil_div(shape[0], block), shape[1]}
                      : Ints{shape[0], ceil_div(shape[1], block)};
}

void mxfp8_quantize(Call& call, Tensor input, bool down_columns, int64_t fraction_bits,
                    bool round_up) {
  const Fp8 format(fraction_bits);
  const int64_t rows = input.sizes(2)[0], size = input.shape[1], blocks = ceil_div(size, kBlock);
  const auto x = reader<float>(input, input.shape);
  uint8_t* bytes = call.output<uint8_t>(input.shape);
  uint8_t* exponents = call.output<uint8_t>(scales_shape(input.shape, down_columns));
  const auto write = [=](int64_t at, int64_t left, Vec<float> factor) INLINED {
    store_bytes(bytes + at, format.encode(x.load(at, left) * factor), left);
  };

  if (down_columns) {
    parallel_rows(call.threads, ceil_div(rows, kBlock), kBlock * size, [=](int64_t a, int64_t b) {
      Buffer<int32_t> columns(size + kLanes<float>);
      int32_t* held = columns.data();
      for (int64_t block = a; block < b; ++block) {
        const int64_t first = block * kBlock * size;
        const int64_t last = std::min(rows * size, first + kBlock * size);
        std::fill_n(held, size + kLanes<float>, 0);
        for (int64_t at = first; at < last; at += size)
          for_vectors<float>(0, size, [=](int64_t i, int64_t left) INLINED {
            store(held + i, larger(load(held + i), size_bits(x.load(at + i, left))));
          });
        for_vectors<float>(0, size, [=](int64_t i, int64_t left) {
          const Sizes exponent = format.block_exponent(load(held + i), round_up);
          store_bytes(exponents + block * size + i, exponent, left);
          store(held + i, Sizes(inverse_block_scale(exponent)));
        });
        for (int64_t at = first; at < last; at += size)
          for_vectors<float>(0, size, [=](int64_t i, int64_t left) INLINED {
            write(at + i, left, Vec<float>(load(held + i)));
          });
      }
    });
    return;
  }
  parallel_rows(call.threads, rows, size, [=](int64_t first, int64_t last) {
    for (int64_t row = first; row < last; ++row)
      for_vectors<float>(0, blocks, [=](int64_t block, int64_t count) {
        const auto for_block = [=](int lane, auto&& body) INLINED {
          const int64_t begin = row * size + (block + lane) * kBlock;
          for_vectors<float>(begin, std::min(begin + kBlock, (row + 1) * size), body);
        };
        Sizes amax{};
        for (int lane = 0; lane < count; ++lane) {
          Sizes largest{};
          for_block(lane, [&](int64_t at, int64_t left) INLINED {
            largest = larger(largest, size_bits(x.load(at, left)));
          });
          amax[lane] = max_lanes<int32_t>(largest);
        }
        const Sizes exponent = format.block_exponent(amax, round_up);
        store_bytes(exponents + row * blocks + block, exponent, count);
        const Vec<float> factors = inverse_block_scale(exponent);
        for (int lane = 0; lane < count; ++lane)
          for_block(lane, [&](int64_t at, int64_t left) INLINED {
            write(at, left, splat(factors[lane]));
          });
      });
  });
}
EXPORT(mxfp8_quantize);

// The bytes as float32, times the factors of their blocks or tiles if there are any.
void fp8_decode(Call& call, Tensor data, std::optional<Tensor> scales,
                std::optional<Tensor> tile_scales, bool down_columns, int64_t fraction_bits) {
  const Fp8 format(fraction_bits);
  const int64_t rows = data.sizes(2)[0], size = data.shape[1], blocks = ceil_div(size, kBlock);
  const uint8_t* bytes = data.dense<uint8_t>(data.shape);
  const uint8_t* exponents =
      scales ? scales->dense<uint8_t>(scales_shape(data.shape, down_columns)) : nullptr;
  const Ints tiles = scales_shape(data.shape, down_columns, kTile);
  const int64_t across = tiles[1];
  const float* inverses = tile_scales ? tile_scales->dense<float>(tiles) : nullptr;
  float* values = call.output<float>(data.shape);
  parallel_rows(call.threads, rows, size, [=](int64_t first, int64_t last) {
    for (int64_t row = first; row < last; ++row)
      for_vectors<float>(0, size, [=](int64_t i, int64_t left) INLINED {
        Vec<float> value = format.decode(load_bytes(bytes + row * size + i, left));
        if (exponents)
          value *= block_scale(down_columns ? load_bytes(exponents + row / kBlock * size + i, left)
                                            : Sizes{} + exponents[row * blocks + i / kBlock]);
        if (inverses)
          value *= down_columns ? load_wide(inverses + row / kTile * across + i, left)
                                : splat(inverses[row * across + i / kTile]);
        store_rounded(values + row * size + i, value, left);
      });
  });
}
EXPORT(fp8_decode);

}  // namespace
}  // namespace compat
