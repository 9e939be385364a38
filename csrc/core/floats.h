// Arrays whose float dtype is known only at run time, so that a kernel need not be compiled once
// for each mix of dtypes.
#pragma once

#include <array>

#include "core/call.h"
#include "core/convert.h"

namespace compat {

// The same interface without the branches, for a dtype that is known.
template <class T>
struct TypedArray {
  using W = Wide<std::remove_const_t<T>>;
  INLINE Vec<W> load(int64_t index, int64_t left) const { return load_wide(address + index, left); }
  INLINE void store(int64_t index, Vec<W> value, int64_t left) const {
    store_rounded(address + index, value, left);
  }
  INLINE void prefetch(int64_t index) const { __builtin_prefetch(address + index, 0, 2); }
  T* address;
};

// W is the type that the kernel computes in. Only float64 goes with double.
template <class W, class Void>
class FloatArray {
 public:
  FloatArray() = default;
  FloatArray(Void* address, DType dtype) : address_(address), dtype_(dtype) {
    require(dtype == kDType<W> || (kDType<W> == DType::float32 && is_short(dtype)),
            "a tensor has the wrong dtype");
  }

  // The vector at `index`, of whose row `left` elements remain.
  INLINE Vec<W> load(int64_t index, int64_t left = kLanes<W>) const {
    if constexpr (std::is_same_v<W, float>) {
      if (dtype_ == DType::bfloat16) return load_wide(as<BFloat16>() + index, left);
      if (dtype_ == DType::float16) return load_wide(as<Half>() + index, left);
    }
    return load_wide(as<W>() + index, left);
  }

  INLINE void store(int64_t index, Vec<W> value, int64_t left = kLanes<W>) const {
    if constexpr (std::is_same_v<W, float>) {
      if (dtype_ == DType::bfloat16) return store_rounded(as<BFloat16>() + index, value, left);
      if (dtype_ == DType::float16) return store_rounded(as<Half>() + index, value, left);
    }
    store_rounded(as<W>() + index, value, left);
  }

  INLINE void prefetch(int64_t) const {}

  DType dtype() const { return dtype_; }

  template <class T>
  INLINE auto typed() const {
    return TypedArray<std::remove_pointer_t<decltype(as<T>())>>{as<T>()};
  }

 private:
  static bool is_short(DType dtype) { return dtype == DType::float16 || dtype == DType::bfloat16; }

  template <class T>
  INLINE auto as() const {
    return static_cast<std::conditional_t<std::is_const_v<Void>, const T, T>*>(address_);
  }

  Void* address_ = nullptr;
  DType dtype_ = kDType<W>;
};

template <class W>
using Reader = FloatArray<W, const void>;
template <class W>
using Writer = FloatArray<W, void>;

template <class W>
Reader<W> reader(const Tensor& tensor, Shape shape) {
  tensor.require_dense(shape);
  return {tensor.address, tensor.dtype};
}

template <class W>
Reader<W> reader(const std::optional<Tensor>& tensor, Shape shape) {
  return tensor ? reader<W>(*tensor, shape) : Reader<W>();
}

template <class W>
Writer<W> writer(Call& call, DType dtype, Shape shape) {
  return {call.allocate(dtype, shape), dtype};
}

// N vectors of neighbouring elements, for work on each element alone. Arrays of one type agree on
// the order: bfloat16 keeps even and odd places apart, which needs no shuffle. Only a pack of one
// vector may be partial.
template <int N, class Array>
INLINE auto load_pack(Array array, int64_t index, int64_t left) {
  std::array<decltype(array.load(0, 0)), N> pack;
  constexpr int64_t kCount = sizeof pack[0] / sizeof pack[0][0];
  UNROLL
  for (int n = 0; n < N; ++n) {
    if constexpr (N > 1 && std::is_same_v<Array, TypedArray<const BFloat16>>) {
      FloatBits pairs;
      std::memcpy(&pairs, array.address + index + n / 2 * 2 * kCount, sizeof pairs);
      pack[n] = Vec<float>(n % 2 ? pairs & 0xffff0000 : pairs << 16);
    } else {
      pack[n] = array.load(index + n * kCount, left);
    }
  }
  return pack;
}

// A NaN must have come from bfloat16 or from arithmetic, so that rounding cannot carry out of it.
template <class Array, class V, size_t N>
INLINE void store_pack(Array array, int64_t index, const std::array<V, N>& pack, int64_t left) {
  constexpr int64_t kCount = sizeof pack[0] / sizeof pack[0][0];
  if constexpr (N > 1 && std::is_same_v<Array, TypedArray<BFloat16>>) {
    const auto nearest = [](FloatBits bits) INLINED { return bits + 0x7fff + (bits >> 16 & 1); };
    UNROLL
    for (size_t n = 0; n < N; n += 2) {
      const FloatBits pairs =
          nearest(FloatBits(pack[n])) >> 16 | (nearest(FloatBits(pack[n + 1])) & 0xffff0000);
      std::memcpy(array.address + index + n * kCount, &pairs, sizeof pairs);
    }
  } else {
    UNROLL
    for (size_t n = 0; n < N; ++n) array.store(index + n * kCount, pack[n], left);
  }
}

// Calls `body(arrays...)`, with typed arrays in the commonest cases: all bfloat16, or all W.
template <class W, class Body, class... Arrays>
INLINE void with_typed(Body&& body, Arrays... arrays) {
  if constexpr (std::is_same_v<W, float>) {
    if (((arrays.dtype() == DType::bfloat16) && ...))
      return body(arrays.template typed<BFloat16>()...);
    if (((arrays.dtype() != DType::float32) || ...)) return body(arrays...);
  }
  body(arrays.template typed<W>()...);
}

// Calls `body` with a value of the type in which a tensor of this dtype is computed.
template <class Body>
void with_working_type(DType dtype, Body body) {
  dtype == DType::float64 ? body(double{}) : body(float{});
}

// Calls `body(index, left)` for each vector of [begin, end). `left` is a constant but for the last.
template <class W, class Body>
INLINE void for_vectors(int64_t begin, int64_t end, Body&& body) {
  for (; begin + kLanes<W> <= end; begin += kLanes<W>) body(begin, kLanes<W>);
  if (begin < end) body(begin, end - begin);
}

}  // namespace compat
