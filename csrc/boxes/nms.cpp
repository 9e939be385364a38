// Greedy and soft suppression. Each label is one thread's task, and no table of pairs is stored.
#include <cstring>
#include <numeric>

#include "boxes/rotated.h"
#include "core/call.h"
#include "core/parallel.h"
#include "core/simd.h"

namespace compat {
namespace {

using Labels = std::optional<Tensor>;

// As torch sorts: NaN first, and of equal scores the lower row.
template <class T>
void sort_best_first(Ints& rows, const T* scores) {
  std::sort(rows.begin(), rows.end(), [&](int64_t a, int64_t b) {
    if (scores[a] > scores[b]) return true;
    if (scores[a] < scores[b]) return false;
    const bool first = std::isnan(scores[a]), second = std::isnan(scores[b]);
    return first == second ? a < b : first;
  });
}

// `thin(rows)` gets each label's rows and returns those that stay. The result is all of those.
template <class Thin>
Ints by_label(const Call& call, int64_t count, const Labels& labels, Thin thin) {
  Ints rows(count);
  std::iota(rows.begin(), rows.end(), 0);
  if (!labels) return thin(rows);
  const int64_t* label = labels->dense<int64_t>({count});
  std::stable_sort(rows.begin(), rows.end(), [&](auto a, auto b) { return label[a] < label[b]; });
  std::vector<Ints> groups;
  for (int64_t place = 0; place < count; ++place) {
    if (place == 0 || label[rows[place]] != label[rows[place - 1]]) groups.emplace_back();
    groups.back().push_back(rows[place]);
  }
  parallel_for(call.threads, groups.size(), [&](int64_t i) { groups[i] = thin(groups[i]); });
  rows.clear();
  for (const Ints& group : groups) rows.insert(rows.end(), group.begin(), group.end());
  return rows;
}

void output_rows(Call& call, const Ints& rows) {
  std::copy(rows.begin(), rows.end(), call.output<int64_t>({int64_t(rows.size())}));
}

// Upright boxes column by column, to meet another box a vector at a time.
template <class T>
class Columns {
 public:
  using Lanes = Vec<T, kLanes<T>>;
  static constexpr int64_t kWidth = kLanes<T>;
  int64_t count = 0;

  // Unused places have an area of NaN, so their IoU is above no threshold.
  Columns(int64_t most, T offset)
      : stride_(most + kWidth), offset_(offset), values_(5 * stride_, T(NAN)) {}

  void push(const T* box) {
    for (int k = 0; k < 4; ++k) values_[k * stride_ + count] = box[k];
    values_[4 * stride_ + count++] = area(box);
  }

  void replace_with_last(int64_t place) {
    --count;
    for (int k = 0; k < 5; ++k) values_[k * stride_ + place] = values_[k * stride_ + count];
  }

  Lanes iou(const T* box, int64_t place) const {
    auto column = [&](int k) {
      Lanes lanes;
      std::memcpy(&lanes, &values_[k * stride_ + place], sizeof lanes);
      return lanes;
    };
    auto side = [&](int k) {
      const Lanes low = column(k), high = column(k + 2);
      const Lanes length =
          (high < box[k + 2] ? high : box[k + 2]) - (low > box[k] ? low : box[k]) + offset_;
      return length > 0 ? length : 0;
    };
    const Lanes shared = side(0) * side(1), whole = column(4) + area(box) - shared;
    return shared / (whole <= 0 ? 1 : whole);
  }

  bool any_above(const T* box, T threshold) const {
    for (int64_t start = 0; start < count; start += 16 * kWidth) {
      decltype(Lanes{} > 0) above{};
      for (int64_t place = start; place < std::min(count, start + 16 * kWidth); place += kWidth)
        above |= iou(box, place) > threshold;
      for (int lane = 0; lane < kWidth; ++lane)
        if (above[lane]) return true;
    }
    return false;
  }

 private:
  T area(const T* box) const { return (box[2] - box[0] + offset_) * (box[3] - box[1] + offset_); }

  int64_t stride_;
  T offset_;
  std::vector<T> values_;
};

// `make_judge(type, most)` gives a function that takes one label's boxes, best first, and says
// whether each stays.
template <class MakeJudge>
void suppress(Call& call, const Tensor& boxes, int64_t width, const Tensor& scores,
              const Labels& labels, MakeJudge make_judge) {
  const int64_t count = boxes.sizes(2)[0];
  with_wide_float(boxes.dtype, [&](auto type) {
    const auto* box = boxes.dense<decltype(type)>({count, width});
    const double* score = scores.dense<double>({count});
    Ints keep = by_label(call, count, labels, [&](Ints& rows) {
      sort_best_first(rows, score);
      auto stays = make_judge(type, rows.size());
      Ints kept;
      for (int64_t row : rows)
        if (stays(box + width * row)) kept.push_back(row);
      return kept;
    });
    if (labels) sort_best_first(keep, score);
    output_rows(call, keep);
  });
}

void nms(Call& call, const Tensor& boxes, const Tensor& scores, const Labels& labels,
         double threshold, int64_t offset) {
  suppress(call, boxes, 4, scores, labels, [&](auto type, int64_t most) {
    using T = decltype(type);
    return [threshold, kept = Columns<T>(most, offset)](const T* box) mutable {
      if (kept.any_above(box, threshold)) return false;
      kept.push(box);
      return true;
    };
  });
}
EXPORT(nms);

void nms_rotated(Call& call, const Tensor& boxes, const Tensor& scores, const Labels& labels,
                 double threshold) {
  suppress(call, boxes, 5, scores, labels, [&](auto type, int64_t) {
    using T = decltype(type);
    return [threshold, kept = std::vector<RotatedBox>()](const T* row) mutable {
      const RotatedBox box(row);
      for (const RotatedBox& better : kept)
        if ((better.may_meet(box) || threshold < 0) &&
            T(overlap(Overlap::iou, better, box)) > T(threshold))
          return false;
      kept.push_back(box);
      return true;
    };
  });
}
EXPORT(nms_rotated);

enum class Decay { naive, linear, gaussian };

// Outputs: the rows that stay, best first, and the factor on the score of each.
void soft_nms(Call& call, const Tensor& boxes, const Tensor& scores, const Labels& labels,
              double threshold, double sigma, double min_score, int64_t method, int64_t offset) {
  const int64_t count = boxes.sizes(2)[0];
  const Decay decay = Decay(method);
  with_wide_float(boxes.dtype, [&](auto type) {
    using T = decltype(type);
    const T *box = boxes.dense<T>({count, 4}), *initial = scores.dense<T>({count});
    std::vector<T> factors(count, 1), score(initial, initial + count);
    const T least_iou = decay == Decay::gaussian ? std::numeric_limits<T>::min() : threshold;
    Ints keep = by_label(call, count, labels, [&](Ints& rows) {
      Columns<T> waiting(rows.size(), offset);
      std::vector<T> ious(rows.size() + waiting.kWidth, T(NAN));
      for (int64_t row : rows) waiting.push(box + 4 * row);
      auto remove = [&](int64_t place) {
        waiting.replace_with_last(place);
        rows[place] = rows[waiting.count];
        ious[place] = ious[waiting.count];
      };
      for (Ints kept;;) {
        // One pass applies the last kept box's decay, and finds the next.
        int64_t best = -1;
        T most = -INFINITY;
        for (int64_t place = 0; place < waiting.count;) {
          const int64_t row = rows[place];
          if (const T iou = ious[place]; iou >= least_iou) {
            factors[row] *= decay == Decay::gaussian ? std::exp(-iou * iou / T(sigma))
                            : decay == Decay::linear ? 1 - iou
                                                     : 0;
            score[row] = initial[row] * factors[row];
          }
          if (!(score[row] >= T(min_score))) {
            remove(place);
            continue;
          }
          if (score[row] >= most && (best < 0 || score[row] > most || row < rows[best]))
            best = place, most = score[row];
          ++place;
        }
        if (best < 0) return kept;
        kept.push_back(rows[best]);
        remove(best);
        for (int64_t place = 0; place < waiting.count; place += waiting.kWidth) {
          const auto lanes = waiting.iou(box + 4 * kept.back(), place);
          std::memcpy(&ious[place], &lanes, sizeof lanes);
        }
      }
    });
    sort_best_first(keep, score.data());
    output_rows(call, keep);
    T* kept_factors = call.output<T>({int64_t(keep.size())});
    for (int64_t row : keep) *kept_factors++ = factors[row];
  });
}
EXPORT(soft_nms);

}  // namespace
}  // namespace compat
