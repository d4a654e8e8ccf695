#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <string_view>
#include <vector>

#include <sennit/ops/map.hpp>

namespace sennit::detail {

struct Box {
  float top, left, bottom, right, area;

  /// Reads two opposite corners, or with `has_centre` a centre, a width and a height.
  static Box read(const float* v, bool has_centre) {
    Box box = has_centre
                  ? Box{v[1] - v[3] / 2, v[0] - v[2] / 2, v[1] + v[3] / 2, v[0] + v[2] / 2, 0}
                  : Box{std::min(v[0], v[2]), std::min(v[1], v[3]), std::max(v[0], v[2]),
                        std::max(v[1], v[3]), 0};
    box.area = (box.bottom - box.top) * (box.right - box.left);
    return box;
  }
};

/// The boxes that have been selected, in groups that the compiler compares in vectors.
class SelectedBoxes {
 public:
  void add(const Box& box) {
    if (count_ % width == 0) groups_.emplace_back();
    Group& group = groups_.back();
    const std::size_t i = count_++ % width;
    group.top[i] = box.top;
    group.left[i] = box.left;
    group.bottom[i] = box.bottom;
    group.right[i] = box.right;
    group.area[i] = box.area;
  }

  /// Returns whether the box's intersection over its union with any selected one is above `limit`,
  /// which is at least 0. An unused place is an empty box, which overlaps nothing.
  [[nodiscard]] bool overlaps(const Box& box, float limit) const {
    const auto larger = [](float a, float b) { return a > b ? a : b; };
    const auto smaller = [](float a, float b) { return a < b ? a : b; };
    for (const Group& group : groups_) {
      int above = 0;
      for (std::size_t i = 0; i < width; ++i) {
        const float height = smaller(box.bottom, group.bottom[i]) - larger(box.top, group.top[i]);
        const float across = smaller(box.right, group.right[i]) - larger(box.left, group.left[i]);
        const float common = height * across;
        const float ratio = common / (box.area + group.area[i] - common);
        above += static_cast<int>(height > 0) & static_cast<int>(across > 0) &
                 static_cast<int>(ratio > limit);
      }
      if (above > 0) return true;
    }
    return false;
  }

 private:
  static constexpr std::size_t width = 16;

  struct Group {
    std::array<float, width> top{}, left{}, bottom{}, right{}, area{};
  };

  std::vector<Group> groups_;
  std::size_t count_ = 0;
};

/// Selects boxes for each image and class. The inputs are the boxes, the scores, the most boxes for
/// a class, the limit on overlaps, and optionally the score that a box must exceed. The outputs are
/// room for a row [image, class, box] for each score, and the number of rows that are used.
struct SuppressBoxes final : Primitive {
  static constexpr std::string_view kind = "suppression";
  bool has_centres;

  explicit SuppressBoxes(bool centres) : Primitive(kind), has_centres(centres) {}

  bool identify(Key& key) const override {
    key.add(has_centres);
    return true;
  }

  [[nodiscard]] std::unique_ptr<Operation> make_kernel(const KernelSite& /*site*/) const override {
    return operation_from([centres = has_centres](const StepShapes& shapes) {
      const Dims& scores = shapes.inputs[1].shape;
      return Bound{scores[0], scores[1], scores[2], shapes.inputs.size(), centres};
    });
  }

 private:
  struct Bound {
    int64_t images = 0;
    int64_t classes = 0;
    int64_t boxes = 0;
    std::size_t inputs = 0;
    bool centres = false;

    void run(Context& context, const Operands& operands) const {
      const float limit = *operands.at(3);
      if (!(limit >= 0 && limit <= 1)) fail({"iou_threshold must be from 0 to 1."});
      auto* rows = operands.at<int64_t>(inputs);
      Shape counts(to_size(boxes > 0 ? images * classes : 0));
      run_tiles(context, std::ssize(counts), 16 * std::ssize(counts) * boxes,
                [&, this](int64_t list) {
                  counts[to_size(list)] = select(operands, list, rows + 3 * list * boxes);
                });
      int64_t total = 0;
      for (int64_t list = 0; list < std::ssize(counts); total += counts[to_size(list++)])
        std::memmove(rows + 3 * total, rows + 3 * list * boxes,
                     to_size(3 * counts[to_size(list)]) * sizeof(int64_t));
      *operands.at<int64_t>(inputs + 1) = total;
    }

    /// Writes the rows of one image and class, and returns how many they are.
    int64_t select(const Operands& operands, int64_t list, int64_t* rows) const {
      const float* scores = operands.at(1) + list * boxes;
      // NaN is below every threshold. Without one, it is left out too, since it has no rank.
      const float least = inputs > 4 ? *operands.at(4) : -infinity;
      Shape waiting;
      for (int64_t box = 0; box < boxes; ++box) {
        if (scores[box] > least || (inputs == 4 && scores[box] == least)) waiting.push_back(box);
      }
      // A heap sorts only as far as it is read.
      const auto is_later = [&](int64_t a, int64_t b) {
        return scores[a] < scores[b] || (scores[a] == scores[b] && a > b);
      };
      std::make_heap(waiting.begin(), waiting.end(), is_later);
      SelectedBoxes selected;
      int64_t count = 0;
      for (; count < *operands.at<int64_t>(2) && !waiting.empty(); waiting.pop_back()) {
        std::pop_heap(waiting.begin(), waiting.end(), is_later);
        const Box box =
            Box::read(operands.at(0) + 4 * (list / classes * boxes + waiting.back()), centres);
        if (selected.overlaps(box, *operands.at(3))) continue;
        selected.add(box);
        for (const int64_t index : {list / classes, list % classes, waiting.back()})
          *rows++ = index;
        ++count;
      }
      return count;
    }
  };
};

namespace rules {

inline void non_max_suppression(Site& site) {
  site.require_rank(1, 3, 3);
  const Extents scores = site.shape(site.float_input(1));
  const auto setting = [&](std::size_t index, DataType type) {
    if (!site.has(index)) return site.scalar(0, type);
    site.require_scalar(index);
    return cast_to(site, site.in(index), type);
  };
  std::vector<Id> inputs{site.float_input(0, {scores[0], scores[2], 4}), site.in(1),
                         setting(2, DataType::int64), setting(3, DataType::float32)};
  if (site.has(4)) inputs.push_back(setting(4, DataType::float32));
  const std::vector<Id> results = site.emit_many(
      SuppressBoxes{site.flag("center_point_box")}, inputs,
      {{DataType::int64, {size_of(scores), 3}}, {DataType::int64, {}}}, {{16, size_of(scores)}});
  std::vector<Id> rows{results[0]};
  const Extent count = site.await(results[1], rows);
  site.give(site.slice(rows[0], 0, 0, count));
}

}  // namespace rules
}  // namespace sennit::detail

namespace sennit::detail::operators {

inline constexpr Operator NonMaxSuppression{.name = "NonMaxSuppression",
                                            .rule = rules::non_max_suppression,
                                            .inputs = 5,
                                            .attributes = {{"center_point_box", &zero_or_one}}};

}  // namespace sennit::detail::operators
