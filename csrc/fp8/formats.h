// Converts vectors between float32 and the bytes of an FP8 format.
#pragma once

#include "core/convert.h"

namespace compat {

// The bits of float32 sizes order as the sizes do, with NaN the largest.
using Sizes = Vec<int32_t>;
inline constexpr int32_t kInfinity = 0x7f800000;
// The side of a tile, whose values share a float32 scale.
inline constexpr int64_t kTile = 128;

INLINE Sizes size_bits(Vec<float> value) { return Sizes(value) & 0x7fffffff; }
INLINE Sizes larger(Sizes a, Sizes b) { return a > b ? a : b; }

INLINE Sizes load_bytes(const uint8_t* address, int64_t left) {
  uint8_t padded[kVectorBytes];
  if (left < kLanes<float>) copy_padded(padded, address, left), address = padded;
#if defined(__AVX512F__)
  return Sizes(_mm512_maskz_cvtepu8_epi32(-1, _mm_loadu_si128((const __m128i*)address)));
#elif defined(__AVX2__)
  return Sizes(_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i*)address)));
#else
  return Sizes{address[0], address[1], address[2], address[3]};
#endif
}

INLINE void store_bytes(uint8_t* address, Sizes values, int64_t left) {
  uint8_t padded[kVectorBytes];
  uint8_t* to = left < kLanes<float> ? padded : address;
#if defined(__AVX2__) && !defined(__AVX512F__)
  const __m256i all = __m256i(values);
  const __m128i shorts =
      _mm_packus_epi32(_mm256_castsi256_si128(all), _mm256_extracti128_si256(all, 1));
  _mm_storel_epi64((__m128i*)to, _mm_packus_epi16(shorts, shorts));
#else
  const auto bytes = __builtin_convertvector(values, Vec<uint8_t, kLanes<float>>);
  std::memcpy(to, &bytes, sizeof bytes);
#endif
  if (left < kLanes<float>) std::memcpy(address, padded, left);
}

// E4M3 or E5M2. The largest value of both is 1.75 times a power of two.
class Fp8 {
 public:
  explicit Fp8(int64_t fraction_bits)
      : top_(fraction_bits == 3 ? 8 : 15),
        shift_(fraction_bits == 3 ? 20 : 21),
        rebias_((127 - (fraction_bits == 3 ? 7 : 15)) << 23) {
    require(fraction_bits == 2 || fraction_bits == 3, "unknown FP8 format");
  }

  // Clamps, and rounds to nearest even.
  INLINE Sizes encode(Vec<float> value) const {
    const Sizes given = size_bits(value), size = given < largest() ? given : Sizes{} + largest();
    // Adding this leaves a subnormal's bits, rounded, at the bottom of the fraction.
    const Sizes offset = Sizes{} + smallest_normal() + (shift_ << 23);
    const Sizes subnormal = Sizes(Vec<float>(size) + Vec<float>(offset)) - offset;
    const Sizes normal = (size - rebias_ + (1 << (shift_ - 1)) - 1 + (size >> shift_ & 1)) >> shift_;
    const Sizes code = (size < smallest_normal() ? subnormal : normal) | (Sizes(value) >> 24 & 0x80);
    return given > kInfinity ? Sizes{} + 0x7f : code;
  }

  INLINE Vec<float> decode(Sizes code) const {
    const Sizes normal = ((code & 0x7f) << shift_) + rebias_;
    // With no exponent there is no leading one: double the value, and take the one away.
    const Vec<float> one = Vec<float>(Sizes{} + smallest_normal());
    const Sizes subnormal = Sizes(Vec<float>(normal + (1 << 23)) - one);
    const Sizes size = normal < smallest_normal() ? subnormal : normal;
    const Sizes sign = Sizes(FloatBits(code & 0x80) << 24);
    return Vec<float>((normal > largest() ? Sizes{} + 0x7fc00000 : size) | sign);
  }

  // A block's scale as a biased exponent, in which 255 is NaN.
  INLINE Sizes block_exponent(Sizes amax, bool round_up) const {
    const Sizes finite = amax < kInfinity ? amax : Sizes{} + kInfinity;
    Sizes exponent = larger(((finite + (round_up ? 0x1fffff : 0)) >> 23) - top_, Sizes{});
    if (round_up) exponent = amax == kInfinity ? Sizes{} + 254 : exponent;
    return amax > kInfinity ? Sizes{} + 255 : exponent;
  }

  // The bits of the largest value, as a float32.
  int32_t largest() const { return (127 + top_) << 23 | 0x600000; }

 private:
  int32_t smallest_normal() const { return rebias_ + (1 << 23); }

  int32_t top_, shift_, rebias_;
};

// 2 to the power of a biased exponent.
INLINE Vec<float> block_scale(Sizes exponent) {
  const Sizes special = exponent == 0 ? Sizes{} + 0x400000 : Sizes{} + 0x7fc00000;
  return Vec<float>((exponent == 0) | (exponent == 255) ? special : exponent << 23);
}

INLINE Vec<float> inverse_block_scale(Sizes exponent) {
  return block_scale(exponent == 255 ? exponent : 254 - exponent);
}

}  // namespace compat
