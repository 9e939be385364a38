// Greedy and soft suppression. Each label is one thread's task, and no table of pairs is stored.
// A box meets only those leaves of a tree that it touches, unless even distant boxes suppress it.
#include <cstring>
#include <numeric>

#include "boxes/rotated.h"
#include "core/call.h"
#include "core/lanes.h"
#include "core/parallel.h"
#include "core/tree.h"

namespace compat {
namespace {

using Labels = std::optional<Tensor>;

// As torch sorts: NaN first, and of equal scores the lower row.
template <class T>
[[gnu::noinline]] void sort_best_first(Ints& rows, const T* scores) {
  std::sort(rows.begin(), rows.end(), [&](int64_t a, int64_t b) {
    if (scores[a] > scores[b]) return true;
    if (scores[a] < scores[b]) return false;
    const bool first = std::isnan(scores[a]), second = std::isnan(scores[b]);
    return first == second ? a < b : first;
  });
}

// The rows of each label. Without labels, all rows are one group.
std::vector<Ints> group_by_label(int64_t count, const Labels& labels) {
  require(count <= INT32_MAX, "there are too many boxes");
  Ints rows(count);
  std::iota(rows.begin(), rows.end(), 0);
  if (!labels) return {rows};
  const int64_t* label = labels->dense<int64_t>({count});
  std::stable_sort(rows.begin(), rows.end(), [&](auto a, auto b) { return label[a] < label[b]; });
  std::vector<Ints> groups;
  for (int64_t place = 0; place < count; ++place) {
    if (place == 0 || label[rows[place]] != label[rows[place - 1]]) groups.emplace_back();
    groups.back().push_back(rows[place]);
  }
  return groups;
}

[[gnu::noinline]] Ints joined(const std::vector<Ints>& groups) {
  Ints rows;
  for (const Ints& group : groups) rows.insert(rows.end(), group.begin(), group.end());
  return rows;
}

// `thin(rows)` gets each label's rows and returns those that stay. The result is all of those.
template <class Thin>
Ints by_label(const Call& call, int64_t count, const Labels& labels, Thin thin) {
  std::vector<Ints> groups = group_by_label(count, labels);
  parallel_for(call.threads, groups.size(), [&](int64_t i) { groups[i] = thin(groups[i]); });
  return joined(groups);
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

  static Bounds<T, 2> bounds(const T* box, T offset) {
    return {{box[0], box[1]}, {box[2] + offset, box[3] + offset}};
  }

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

  // The place of the first box whose IoU is `threshold` or more, or else `count`.
  int64_t first_reaching(const T* box, T threshold) const {
    for (int64_t start = 0; start < count; start += kWidth) {
      const Lanes ious = iou(box, start);
      if (max_lanes<T>(ious >= threshold ? splat<T>(1) : Lanes{}) == 0) continue;
      for (int lane = 0;; ++lane)
        if (ious[lane] >= threshold) return start + lane;
    }
    return count;
  }

 private:
  T area(const T* box) const { return (box[2] - box[0] + offset_) * (box[3] - box[1] + offset_); }

  int64_t stride_;
  T offset_;
  std::vector<T> values_;
};

// `make_kept(most)` gives a list with `any_above(box, threshold)` and `push(box)`. `box_at(row)`
// gives such a box, and `bounds_of(box)` its bounds. A leaf holds up to `leaf_size` boxes.
template <class T, class BoxAt, class BoundsOf, class MakeKept>
void suppress(Call& call, int64_t count, const Tensor& scores, const Labels& labels,
              double threshold, int64_t leaf_size, BoxAt box_at, BoundsOf bounds_of,
              MakeKept make_kept) {
  const double* score = scores.dense<double>({count});
  Ints keep = by_label(call, count, labels, [&](Ints& rows) {
    sort_best_first(rows, score);
    const int64_t size = rows.size();
    const Tree<T, 2> tree(size, threshold < 0 ? size : leaf_size,
                          [&](int64_t rank) { return bounds_of(box_at(rows[rank])); });
    std::vector<decltype(make_kept(0))> kept;
    Ints leaf_of(size), stay;
    for (int64_t leaf = 0; leaf < tree.leaves; ++leaf) {
      kept.push_back(make_kept(tree.start(leaf + 1) - tree.start(leaf)));
      for (int64_t place = tree.start(leaf); place < tree.start(leaf + 1); ++place)
        leaf_of[tree.items[place]] = leaf;
    }
    WorkMeter meter;
    for (int64_t rank = 0; rank < size; ++rank) {
      meter.add(1 + stay.size());
      const auto& box = box_at(rows[rank]);
      const auto bounds = bounds_of(box);
      const int64_t own = leaf_of[rank];
      bool falls = kept[own].any_above(box, threshold);
      tree.search([&](const auto& other) { return !bounds.meets(other); },
                  [&](bool apart) { return !apart && !falls; },
                  [&](int64_t leaf) { falls |= leaf != own && kept[leaf].any_above(box, threshold); });
      if (!falls) kept[own].push(box), stay.push_back(rows[rank]);
    }
    return stay;
  });
  if (labels) sort_best_first(keep, score);
  output_rows(call, keep);
}

void nms(Call& call, const Tensor& boxes, const Tensor& scores, const Labels& labels,
         double threshold, int64_t offset) {
  const int64_t count = boxes.sizes(2)[0];
  with_wide_float(boxes.dtype, [&](auto type) {
    using T = decltype(type);
    const T* values = boxes.dense<T>({count, 4});
    suppress<T>(
        call, count, scores, labels, threshold, 32 * kLanes<T>,
        [=](int64_t row) { return values + 4 * row; },
        [=](const T* box) { return Columns<T>::bounds(box, offset); },
        [=](int64_t most) { return Columns<T>(most, offset); });
  });
}
EXPORT(nms);

// Outputs all rows, grouped under the best kept box that suppresses them, and the groups' sizes.
void nms_match(Call& call, const Tensor& boxes, const Tensor& scores, double threshold) {
  const int64_t count = boxes.sizes(2)[0];
  Ints rows = group_by_label(count, {})[0];
  sort_best_first(rows, scores.dense<double>({count}));
  Buffer<int64_t> groups(count), ends(count);
  int64_t total = 0;
  with_wide_float(boxes.dtype, [&](auto type) {
    using T = decltype(type);
    const T* values = boxes.dense<T>({count, 4});
    Columns<T> kept(count, 0);
    WorkMeter meter;
    for (int64_t rank = 0; rank < count; ++rank) {
      meter.add(1 + kept.count);
      groups[rank] = kept.first_reaching(values + 4 * rows[rank], threshold);
      if (groups[rank] == kept.count) kept.push(values + 4 * rows[rank]);
    }
    total = kept.count;
  });
  int64_t* members = call.output<int64_t>({count});
  int64_t* sizes = call.output<int64_t>({total});
  std::fill_n(sizes, total, 0);
  for (int64_t rank = 0; rank < count; ++rank) ++sizes[groups[rank]];
  std::partial_sum(sizes, sizes + total, ends.data());
  for (int64_t rank = count; rank-- > 0;) members[--ends[groups[rank]]] = rows[rank];
}
EXPORT(nms_match);

// IoUs are compared in T, as the reference compares them.
template <class T>
struct RotatedList {
  std::vector<RotatedBox> boxes;

  void push(const RotatedBox& box) { boxes.push_back(box); }

  bool any_above(const RotatedBox& box, T threshold) const {
    return std::any_of(boxes.begin(), boxes.end(), [&](const RotatedBox& better) {
      return (better.may_meet(box) || threshold < 0) &&
             T(overlap(Overlap::iou, better, box)) > threshold;
    });
  }
};

void nms_rotated(Call& call, const Tensor& boxes, const Tensor& scores, const Labels& labels,
                 double threshold) {
  const int64_t count = boxes.sizes(2)[0];
  with_wide_float(boxes.dtype, [&](auto type) {
    using T = decltype(type);
    const std::vector<RotatedBox> all = read_rotated(boxes.dense<T>({count, 5}), count);
    const auto bounds_of = [](const RotatedBox& box) {
      return Bounds<double, 2>{{box.x - box.reach_x, box.y - box.reach_y},
                               {box.x + box.reach_x, box.y + box.reach_y}};
    };
    suppress<double>(
        call, count, scores, labels, threshold, 64,
        [&](int64_t row) -> const RotatedBox& { return all[row]; }, bounds_of,
        [](int64_t) { return RotatedList<T>(); });
  });
}
EXPORT(nms_rotated);

enum class Decay { naive, linear, gaussian };

// The boxes of a leaf that are neither kept nor dropped yet.
template <class T>
struct Waiting {
  Columns<T> boxes;
  Ints rows;

  void push(const T* all, int64_t row) { boxes.push(all + 4 * row), rows.push_back(row); }
};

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
      const auto bounds_of = [&](int64_t row) { return Columns<T>::bounds(box + 4 * row, offset); };
      const Tree<T, 2> tree(rows.size(), least_iou > 0 ? 64 : rows.size(),
                            [&](int64_t item) { return bounds_of(rows[item]); });
      std::vector<Waiting<T>> leaves;
      for (int64_t leaf = 0; leaf < tree.leaves; ++leaf) {
        leaves.push_back({{tree.start(leaf + 1) - tree.start(leaf), T(offset)}, {}});
        for (int64_t place = tree.start(leaf); place < tree.start(leaf + 1); ++place)
          leaves.back().push(box, rows[tree.items[place]]);
      }
      Ints kept;
      std::vector<T> ious(ceil_div(rows.size(), tree.leaves) + kLanes<T>, T(NAN));
      // One pass drops the last kept box, applies its decay, and finds the leaf's best.
      const auto play = [&](int64_t leaf) {
        auto& [waiting, own] = leaves[leaf];
        const int64_t last = kept.empty() ? -1 : kept.back();
        for (int64_t place = 0; last >= 0 && place < waiting.count; place += kLanes<T>)
          store(&ious[place], waiting.iou(box + 4 * last, place));
        Entrant<T> best;
        for (int64_t place = 0; place < waiting.count;) {
          const int64_t row = own[place];
          if (const T iou = ious[place]; iou >= least_iou && row != last) {
            factors[row] *= decay == Decay::gaussian ? std::exp(-iou * iou / T(sigma))
                            : decay == Decay::linear ? 1 - iou
                                                     : 0;
            score[row] = initial[row] * factors[row];
          }
          if (row == last || !(score[row] >= T(min_score))) {
            waiting.replace_with_last(place);
            own[place] = own[waiting.count], ious[place] = ious[waiting.count];
            continue;
          }
          if (const Entrant<T> entrant{score[row], row}; entrant.beats(best)) best = entrant;
          ++place;
        }
        return best;
      };
      Tournament<T, 2> tournament(tree);
      // A box that is inverted or NaN does not touch its own leaf, but it is that leaf's best.
      const auto changes = [&](const auto& bounds, const Entrant<T>& best) {
        return kept.empty() || best.item == kept.back() || bounds.meets(bounds_of(kept.back()));
      };
      for (int64_t row; (row = tournament.replay(changes, play).item) < count;) {
        check_interrupt();
        kept.push_back(row);
      }
      return kept;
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
