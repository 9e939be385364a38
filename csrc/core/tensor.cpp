// The checks that every kernel makes. Inlined, they would take longer to compile than its loops.
#include "core/tensor.h"

#include <algorithm>

namespace compat {

void refuse(const char* fault) { throw std::invalid_argument(fault); }

int64_t Tensor::count() const {
  int64_t product = 1;
  for (int64_t size : shape) product *= size;
  return product;
}

void Tensor::require_dense(Shape expected) const {
  require(std::equal(shape.begin(), shape.end(), expected.begin(), expected.end()),
          "a tensor has the wrong shape");
  int64_t stride = 1;
  for (size_t axis = count() ? shape.size() : 0; axis-- > 0; stride *= shape[axis])
    require(shape[axis] == 1 || strides[axis] == stride, "a tensor is not contiguous");
}

}  // namespace compat
