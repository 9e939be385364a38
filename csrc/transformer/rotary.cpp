// Rotary embedding: y = x cos + R(x) sin, where R turns each pair (a, b) into (-b, a).
#include "core/floats.h"
#include "core/lanes.h"
#include "core/parallel.h"

namespace compat {
namespace {

// A tensor of four axes, whose rows are dense and lie anywhere.
template <class W>
struct Rows {
  explicit Rows(const Tensor& tensor)
      : values(tensor.address, tensor.dtype), shape(tensor.sizes(4)), strides(tensor.strides) {
    require(shape[3] <= 1 || strides[3] == 1 || !tensor.count(), "a row is not contiguous");
    for (int axis = 0; axis < 3; ++axis) strides[axis] *= shape[axis] != 1;
  }

  int64_t at(int64_t i, int64_t j, int64_t k) const {
    return i * strides[0] + j * strides[1] + k * strides[2];
  }

  Reader<W> values;
  Ints shape, strides;
};

void require_table(const Ints& table, const Ints& x) {
  bool fits = table.size() == 4 && table[3] >= 0 && table[3] <= x[3] && table[3] % 2 == 0;
  for (int axis = 0; fits && axis < 3; ++axis) fits = table[axis] == 1 || table[axis] == x[axis];
  require(fits, "a table does not fit x");
}

// R for interleaved pairs.
template <class W>
INLINE Vec<W> turn_pairs(Vec<W> value) {
  return shuffle<W>(-value, value, [](int i) { return i % 2 ? kLanes<W> + i - 1 : i + 1; });
}

// `adjoint` gives the gradient of x instead: x cos - R(x sin).
void rotary(Call& call, Tensor input, Tensor cos, Tensor sin, bool interleaved, bool adjoint) {
  with_working_type(input.dtype, [&](auto zero) {
    using W = decltype(zero);
    const Rows<W> rows(input), cosines(cos), sines(sin);
    const Ints& n = rows.shape;
    require_table(cos.shape, n);
    require(sin.shape == cos.shape, "the tables differ in shape");
    const auto output = writer<W>(call, input.dtype, n);

    const auto turn_rows = [&](int64_t first, int64_t last, auto x, auto c, auto s, auto y) {
      const int64_t size = n[3], width = cos.shape[3], half = width / 2;
      const bool reverse = adjoint;
      int64_t i = first / (n[1] * n[2]), j = first / n[2] % n[1], k = first % n[2];
      for (int64_t row = first; row < last; ++row) {
        const int64_t from = rows.at(i, j, k), to = row * size;
        const int64_t at_cos = cosines.at(i, j, k), at_sin = sines.at(i, j, k);
        if (interleaved) {
          for_vectors<W>(0, width, [&](int64_t d, int64_t left) INLINED {
            const Vec<W> value = x.load(from + d, left), sine = s.load(at_sin + d, left);
            const Vec<W> turned =
                reverse ? -turn_pairs<W>(value * sine) : turn_pairs<W>(value) * sine;
            y.store(to + d, fma(value, c.load(at_cos + d, left), turned), left);
          });
        } else {
          for_vectors<W>(0, half, [&](int64_t d, int64_t left) INLINED {
            const int64_t e = d + half;
            const Vec<W> a = x.load(from + d, left), b = x.load(from + e, left);
            const Vec<W> sine_a = s.load(at_sin + d, left), sine_b = s.load(at_sin + e, left);
            const Vec<W> of_b = reverse ? sine_b : -sine_a, of_a = reverse ? -sine_a : sine_b;
            y.store(to + d, fma(a, c.load(at_cos + d, left), b * of_b), left);
            y.store(to + e, fma(b, c.load(at_cos + e, left), a * of_a), left);
          });
        }
        for_vectors<W>(width, size, [&](int64_t d, int64_t left) INLINED {
          y.store(to + d, x.load(from + d, left), left);
        });
        if (++k == n[2]) k = 0, ++j;
        if (j == n[1]) j = 0, ++i;
      }
    };
    parallel_rows(call.threads, n[0] * n[1] * n[2], n[3], [&](int64_t first, int64_t last) {
      const auto with_x = [&](auto x, auto y) {
        const auto with_tables = [&](auto c, auto s) { turn_rows(first, last, x, c, s, y); };
        with_typed<W>(with_tables, cosines.values, sines.values);
      };
      with_typed<W>(with_x, rows.values, output);
    });
  });
}
EXPORT(rotary);

// The gradients of both tables, in the working precision.
void rotary_tables_backward(Call& call, Tensor grad, Tensor input, Ints table, bool interleaved) {
  with_working_type(input.dtype, [&](auto zero) {
    using W = decltype(zero);
    const Rows<W> x(input), dy(grad);
    const Ints& n = x.shape;
    require(grad.shape == n, "the gradient has the wrong shape");
    require_table(table, n);
    W *grad_cos = call.output<W>(table), *grad_sin = call.output<W>(table);
    const int64_t width = table[3], half = width / 2;
    int64_t span[3];
    for (int axis = 0; axis < 3; ++axis) span[axis] = table[axis] == 1 ? n[axis] : 1;

    const int64_t count = table[0] * table[1] * table[2];
    const int64_t work = width * std::max<int64_t>(span[0] * span[1] * span[2], 1);
    parallel_rows(call.threads, count, work, [&](int64_t first, int64_t last) {
      for (int64_t row = first; row < last; ++row) {
        const int64_t i0 = row / (table[1] * table[2]), j0 = row / table[2] % table[1];
        const int64_t k0 = row % table[2];
        for (int64_t begin : {int64_t(0), half}) {
          const int64_t end = interleaved ? (begin ? begin : width) : begin + half;
          for_vectors<W>(begin, end, [&](int64_t d, int64_t left) {
            Vec<W> of_cos{}, of_sin{};
            for (int64_t i = i0; i < i0 + span[0]; ++i)
              for (int64_t j = j0; j < j0 + span[1]; ++j)
                for (int64_t k = k0; k < k0 + span[2]; ++k) {
                  const int64_t at = x.at(i, j, k) + d;
                  const Vec<W> g = dy.values.load(dy.at(i, j, k) + d, left);
                  const Vec<W> value = x.values.load(at, left);
                  const Vec<W> turned = interleaved ? turn_pairs<W>(value)
                                        : begin     ? x.values.load(at - half, left)
                                                    : -x.values.load(at + half, left);
                  of_cos = fma(g, value, of_cos);
                  of_sin = fma(g, turned, of_sin);
                }
            store_rounded(grad_cos + row * width + d, of_cos, left);
            store_rounded(grad_sin + row * width + d, of_sin, left);
          });
        }
      }
    });
  });
}
EXPORT(rotary_tables_backward);

}  // namespace
}  // namespace compat
