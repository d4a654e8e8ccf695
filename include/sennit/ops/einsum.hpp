#pragma once

// ONNX's `Einsum`, as matrix products of two operands at a time.

#include <array>
#include <cstddef>
#include <limits>
#include <string>
#include <utility>
#include <vector>

#include <sennit/ops/einsum_equation.hpp>
#include <sennit/ops/matmul.hpp>

namespace sennit::detail::rules {

class EinsumRule {
 public:
  explicit EinsumRule(Site& site) : site_(site) { extents_.fill(1); }

  void run() {
    std::vector<std::size_t> ranks;
    for (std::size_t i = 0; i < site_.inputs().size(); ++i) {
      site_.require_same_type(site_.in(0), site_.number_input(i));
      ranks.push_back(site_.rank(site_.in(i)));
    }
    const EinsumEquation equation =
        parse_einsum(site_.node().attributes.get<std::string>("equation"), ranks);
    count_uses(equation.output, 1);
    for (std::size_t i = 0; i < ranks.size(); ++i) add_operand(site_.in(i), equation.inputs[i]);
    for (Operand& operand : operands_) sum_own_labels(operand);
    while (operands_.size() > 1) contract_best_pair();
    const Id result = arranged(operands_[0], among(equation.output, operands_[0].labels));
    site_.give(site_.reshape(result, shape_of(equation.output)));
  }

 private:
  /// A tensor with a distinct label for each axis. No axis has the extent 1.
  struct Operand {
    Id id;
    std::string labels;
  };

  /// The labels of a product by their part in it.
  struct Roles {
    std::string batch, rows, depth, columns;
  };

  /// Returns those of `labels` that are in `set`, or with `wanted` false those that are not.
  static std::string among(const std::string& labels, const std::string& set, bool wanted = true) {
    std::string chosen;
    for (const char label : labels) {
      if ((set.find(label) != std::string::npos) == wanted) chosen += label;
    }
    return chosen;
  }

  [[nodiscard]] Extents shape_of(const std::string& labels) const {
    Extents shape;
    for (const char label : labels) shape.push_back(extents_[index_of_label(label)]);
    return shape;
  }

  void count_uses(const std::string& labels, int change) {
    for (const char label : labels) uses_[index_of_label(label)] += change;
  }

  /// Returns the operand with its axes in the order of `labels`.
  Id arranged(const Operand& operand, const std::string& labels) {
    Shape axes;
    for (const char label : labels)
      axes.push_back(static_cast<int64_t>(operand.labels.find(label)));
    return site_.permute(operand.id, axes);
  }

  /// Adds an input without its axes of one value, which is how they broadcast, and takes the
  /// diagonal along each label that repeats.
  void add_operand(Id x, const std::string& labels) {
    const Extents shape = site_.shape(x);
    Operand operand{x, ""};
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      Extent& known = extents_[index_of_label(labels[axis])];
      const Extent diagonal = shape[labels.find(labels[axis])];
      if (shape[axis] != diagonal || (shape[axis] != 1 && known != 1 && known != shape[axis])) {
        fail({"input ", operands_.size(), " has shape ", shape, ", but the equation needs ",
              shape[axis] != diagonal ? diagonal : known, " values along its axis ", axis, "."});
      }
      if (shape[axis] == 1) continue;
      known = shape[axis];
      operand.labels += labels[axis];
    }
    operand.id = site_.reshape(x, shape_of(operand.labels));
    for (std::size_t axis = operand.labels.size(); axis-- > 0;) {
      const std::size_t first = operand.labels.find(operand.labels[axis]);
      if (first != axis) take_diagonal(operand, first, axis);
    }
    count_uses(operand.labels, 1);
    operands_.push_back(std::move(operand));
  }

  /// Replaces two axes by their diagonal, which takes the place of the first.
  void take_diagonal(Operand& operand, std::size_t first, std::size_t second) {
    Shape axes = iota(operand.labels.size());
    axes.erase(axes.begin() + static_cast<std::ptrdiff_t>(second));
    axes.insert(axes.begin() + static_cast<std::ptrdiff_t>(first), static_cast<int64_t>(second));
    operand.labels.erase(second, 1);
    Extents shape = shape_of(operand.labels);
    const int64_t side = shape[first].pinned();
    shape[first] = side * side;
    const Id squares = site_.reshape(site_.permute(operand.id, axes), shape);
    operand.id = site_.slice(squares, first, 0, side, side + 1);
  }

  /// Sums along the labels that neither another operand nor the output has.
  void sum_own_labels(Operand& operand) {
    Axes axes;
    std::string kept;
    for (std::size_t axis = 0; axis < operand.labels.size(); ++axis) {
      if (uses_[index_of_label(operand.labels[axis])] == 1) {
        axes.push_back(axis);
      } else {
        kept += operand.labels[axis];
      }
    }
    const Id sums = reduce_axes<IntegerReduce>(site_, Reduction::sum, operand.id, axes);
    operand = {site_.reshape(sums, shape_of(kept)), kept};
  }

  [[nodiscard]] Roles roles_in(const Operand& a, const Operand& b) const {
    Roles roles{"", among(a.labels, b.labels, false), "", among(b.labels, a.labels, false)};
    for (const char label : among(a.labels, b.labels))
      (uses_[index_of_label(label)] > 2 ? roles.batch : roles.depth) += label;
    return roles;
  }

  /// Ranks a product: those of operands that share a label come first, and then the smaller
  /// results.
  [[nodiscard]] std::pair<bool, double> cost_of(const Roles& roles) const {
    double size = 1;
    for (const Extent& extent : shape_of(roles.batch + roles.rows + roles.columns))
      size *= static_cast<double>(extent.current());
    return {roles.batch.empty() && roles.depth.empty(), size};
  }

  void contract_best_pair() {
    std::size_t left = 0;
    std::size_t right = 1;
    std::pair least{true, std::numeric_limits<double>::infinity()};
    for (std::size_t j = 1; j < operands_.size(); ++j) {
      for (std::size_t i = 0; i < j; ++i) {
        const std::pair cost = cost_of(roles_in(operands_[i], operands_[j]));
        if (cost >= least) continue;
        least = cost;
        left = i;
        right = j;
      }
    }
    // Weights go on the right, where a product packs them once.
    if (site_.is_constant(operands_[left].id)) std::swap(operands_[left], operands_[right]);
    Operand result = product(operands_[left], operands_[right]);
    count_uses(operands_[left].labels + operands_[right].labels, -1);
    count_uses(result.labels, 1);
    operands_[left] = std::move(result);
    operands_.erase(operands_.begin() + static_cast<std::ptrdiff_t>(right));
  }

  Operand product(const Operand& a, const Operand& b) {
    const auto [batch, rows, depth, columns] = roles_in(a, b);
    const std::string labels = batch + rows + columns;
    const Id left = arranged(a, batch + rows + depth);
    const Id right = arranged(b, batch + depth + columns);
    if (depth.empty()) {
      const Id tall = site_.reshape(left, joined(site_.shape(left), Extents(columns.size(), 1)));
      const Id wide = site_.reshape(
          right, joined(joined(shape_of(batch), Extents(rows.size(), 1)), shape_of(columns)));
      return {map(site_, Function::multiply, tall, wide), labels};
    }
    Id y = no_id;
    if (rows.empty() && columns.empty()) {
      y = sum_of_products<IntegerReduce>(site_, left, right,
                                         axes_from(batch.size(), site_.rank(left)));
    } else {
      const Extents count = batch.empty() ? Extents{} : Extents{size_of(shape_of(batch))};
      const auto matrices = [&, this](Id x, const std::string& down, const std::string& across) {
        return site_.reshape(x,
                             joined(count, {size_of(shape_of(down)), size_of(shape_of(across))}));
      };
      const Id first = matrices(left, rows, depth);
      y = multiply_matrices(site_, first, matrices(right, depth, columns), false);
    }
    return {site_.reshape(y, shape_of(labels)), labels};
  }

  Site& site_;
  std::vector<Operand> operands_;
  std::array<Extent, einsum_labels> extents_;
  /// For each label, how many of the operands and the output have it.
  std::array<int, einsum_labels> uses_{};
};

inline void einsum(Site& site) { EinsumRule{site}.run(); }

}  // namespace sennit::detail::rules

namespace sennit::detail::operators {

inline constexpr Operator Einsum{.name = "Einsum",
                                 .rule = rules::einsum,
                                 .inputs = 128,  // choosing the order of products takes cubic time
                                 .attributes = {{"equation"}},
                                 .patterns = MatMul.patterns,
                                 .note = "At most 128 inputs",
                                 .is_layer = true};

}  // namespace sennit::detail::operators
