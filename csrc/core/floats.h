// Arrays whose float dtype is known only at run time. The branch on it is always predicted, and
// saves compiling a memory-bound kernel once for each mix of dtypes.
#pragma once

#include "core/call.h"
#include "core/convert.h"

namespace compat {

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
Reader<W> reader(const Tensor& tensor, const Ints& shape) {
  tensor.require_dense(shape);
  return {tensor.address, tensor.dtype};
}

template <class W>
Reader<W> reader(const std::optional<Tensor>& tensor, const Ints& shape) {
  return tensor ? reader<W>(*tensor, shape) : Reader<W>();
}

template <class W>
Writer<W> writer(Call& call, DType dtype, const Ints& shape) {
  return {call.allocate(dtype, shape), dtype};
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
