// A linear layer's weight gradient from 16-bit factors, summed in float32.
#include "core/call.h"
#include "core/outer_products.h"

namespace compat {
namespace {

// A thread's tile of sums stays in the second-level cache while all the rows pass.
constexpr int64_t kTileOutputs = 192, kTileInputs = 256;

template <class T>
void multiply(Call& call, const Tensor& grad, const Tensor& x) {
  const int64_t rows = grad.sizes(2)[0], outputs = grad.shape[1], inputs = x.sizes(2)[1];
  float* result = call.output<float>({outputs, inputs});
  const int64_t across = ceil_div(inputs, kTileInputs);
  parallel_for(call.threads, ceil_div(outputs, kTileOutputs) * across, [&](int64_t tile) {
    const int64_t top = tile / across * kTileOutputs, left = tile % across * kTileInputs;
    Lines<T> grads(grad, rows, top, kTileOutputs), features(x, rows, left, kTileInputs);
    const Buffer<float> sums(grads.columns, features.width);
    std::fill_n(sums.data(), grads.columns * features.width, 0.0f);
    const auto same = [](int64_t row) { return row; };
    add_rows(0, rows, rows, grads, features, sums.data(), same, same);
    for (int64_t row = 0; row < grads.columns; ++row)
      std::copy_n(&sums[row * features.width], features.columns,
                  result + (top + row) * inputs + left);
  });
}

// Outputs `grad.T @ x`. `dots` asks for bfloat16's dot-product instructions.
void weight_gradient(Call& call, const Tensor& grad, const Tensor& x, bool dots) {
  require(grad.dtype == x.dtype, "the input and the gradient differ in dtype");
  if (!dots) return multiply<float>(call, grad, x);
  require(x.dtype == DType::bfloat16 && can_multiply_twins(), "no dot product fits");
  multiply<Twins>(call, grad, x);
}
EXPORT(weight_gradient);

}  // namespace
}  // namespace compat
