// A view of a torch tensor that checks its own dtype and layout. No torch header is needed.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <stdexcept>
#include <string>
#include <vector>

namespace compat {

using Ints = std::vector<int64_t>;
using Floats = std::vector<double>;

// Python sees a failure as a ValueError.
[[noreturn, gnu::cold]] void refuse(const char* fault);
inline void require(bool holds, const char* fault) {
  if (!holds) refuse(fault);
}

// Sizes that a function only reads, from braces or from `Ints`. It must not outlive them.
class Shape {
 public:
  Shape(std::initializer_list<int64_t> sizes = {}) : Shape(sizes.begin(), sizes.size()) {}
  Shape(const Ints& sizes) : Shape(sizes.data(), sizes.size()) {}

  const int64_t* begin() const { return first_; }
  const int64_t* end() const { return first_ + rank_; }
  size_t size() const { return rank_; }
  int64_t operator[](size_t axis) const { return first_[axis]; }

 private:
  Shape(const int64_t* first, size_t rank) : first_(first), rank_(rank) {}

  const int64_t* first_;
  size_t rank_;
};

inline int64_t ceil_div(int64_t count, int64_t step) { return (count + step - 1) / step; }

struct Half {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};

// In the order of kDTypeNames.
enum class DType { float16, bfloat16, float32, float64, int32, int64, uint8 };
inline constexpr const char* kDTypeNames[] = {"float16", "bfloat16", "float32", "float64",
                                              "int32",   "int64",    "uint8"};
inline constexpr size_t kDTypeBytes[] = {2, 2, 4, 8, 4, 8, 1};

constexpr DType dtype_of(const Half*) { return DType::float16; }
constexpr DType dtype_of(const BFloat16*) { return DType::bfloat16; }
constexpr DType dtype_of(const float*) { return DType::float32; }
constexpr DType dtype_of(const double*) { return DType::float64; }
constexpr DType dtype_of(const int32_t*) { return DType::int32; }
constexpr DType dtype_of(const int64_t*) { return DType::int64; }
constexpr DType dtype_of(const uint8_t*) { return DType::uint8; }
template <class T>
inline constexpr DType kDType = dtype_of(static_cast<const T*>(nullptr));

struct Tensor {
  const void* address;
  DType dtype;
  Ints shape, strides;

  // The shape, which must have `rank` axes.
  const Ints& sizes(size_t rank) const {
    require(shape.size() == rank, "a tensor has the wrong number of axes");
    return shape;
  }

  [[gnu::pure]] int64_t count() const;

  // The first element, to be indexed by `strides`.
  template <class T>
  const T* strided() const {
    require(dtype == kDType<T>, "a tensor has the wrong dtype");
    return static_cast<const T*>(address);
  }

  void require_dense(Shape expected) const;

  // The elements of a contiguous tensor, which must have the `expected` shape.
  template <class T>
  const T* dense(Shape expected) const {
    require_dense(expected);
    return strided<T>();
  }
};

// Calls `body` with a value of the dtype's C++ type.
template <class Body>
void with_wide_float(DType dtype, Body body) {
  require(dtype == DType::float32 || dtype == DType::float64, "expected float32 or float64");
  dtype == DType::float32 ? body(float{}) : body(double{});
}

template <class Body>
void with_any_float(DType dtype, Body body) {
  if (dtype == DType::float16) return body(Half{});
  if (dtype == DType::bfloat16) return body(BFloat16{});
  with_wide_float(dtype, body);
}

}  // namespace compat
