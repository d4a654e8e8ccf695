#pragma once

// Follows the weights of an attention back to the product of its queries and keys.

#include <optional>
#include <vector>

#include <sennit/ops/matrix_product.hpp>
#include <sennit/ops/patterns/operands.hpp>
#include <sennit/ops/row_steps.hpp>

namespace sennit::detail::patterns {

/// One step on the way from the scores to the weights.
struct ScoreLink {
  enum class Kind {
    product,  ///< The product that gives the scores.
    view,     ///< A reshape or a transpose.
    scale,    ///< Multiplies by `number`.
    bias,     ///< Adds the step's other input, times `number`.
    fill,     ///< Puts `number` in the place of the scores that a mask selects.
    /// Raises the scores to `number`, the lowest float. That undoes an overflow of two masks.
    lower_bound,
    softmax,
    clear_nan,  ///< Puts zero in the place of each weight that is NaN.
  };

  Kind kind;
  Step step;
  std::size_t input = 0;  ///< The step's input by which the scores come.
  double number = 1;
  /// For each axis of the step's result, how far apart its values lie in the first product's.
  Extents strides{};
};

/// The links in the order in which they run. No value between them has another reader.
class ScorePath {
 public:
  std::vector<ScoreLink> links;

  /// Finds the path that ends in `weights`. It is empty if there is none.
  ScorePath(const PatternSite& site, Id weights) : site_(site) {
    follow_weights(site.sole_producer(weights), most_links);
    if (!links.empty() && !find_strides()) links.clear();
  }

  /// Returns the link of a kind, or null.
  [[nodiscard]] const ScoreLink* find(ScoreLink::Kind kind) const {
    for (const ScoreLink& link : links) {
      if (link.kind == kind) return &link;
    }
    return nullptr;
  }

 private:
  using Kind = ScoreLink::Kind;
  static constexpr int most_links = 24;

  static bool reorders(const Step& step) { return step.is<Reshape>() || step.is<Permute>(); }

  /// Returns false if a reshape joins axes that a transpose has taken apart.
  bool find_strides() {
    std::optional<Placement> place{{0, dense_strides(site_.shape(links[0].step.outputs[0]))}};
    for (ScoreLink& link : links) {
      const Step& step = link.step;
      if (link.kind == Kind::view) {
        place = step.primitive->as_view()->place(
            {site_.shape(step.inputs[0]), site_.shape(step.outputs[0]), {}}, *place);
      }
      if (!place) return false;
      link.strides = place->strides;
    }
    return true;
  }

  /// Adds a link if the path before it `is_found`, and passes that on.
  bool add_if(bool is_found, Kind kind, const Step& step, std::size_t input = 0,
              double number = 1) {
    if (is_found) links.push_back({kind, step, input, number});
    return is_found;
  }

  /// Follows the result of a step that comes after the softmax, or is it.
  bool follow_weights(const Step* step, int left) {  // NOLINT(misc-no-recursion)
    if (step == nullptr || left == 0) return false;
    if (reorders(*step))
      return add_if(follow_weights(site_.sole_producer(step->inputs[0]), left - 1), Kind::view,
                    *step);
    if (const auto* softmax = step->as<RowSoftmax>())
      return add_if(!softmax->logarithm && follow_scores(*step, 0, left), Kind::softmax, *step);
    if (!applies(site_, step, Function::where)) return false;
    const Id weights = step->inputs[2];
    const Step* test = site_.sole_producer(step->inputs[0]);
    const bool clears = map_of(test) != nullptr && map_of(test)->function == Function::is_nan &&
                        test->inputs[0] == weights && site_.number(step->inputs[1]) == 0 &&
                        site_.readers(weights) == 2 && keeps_shape(*step, 2);
    return add_if(clears && follow_weights(site_.producer(weights), left - 1), Kind::clear_nan,
                  *step, 2);
  }

  [[nodiscard]] bool keeps_shape(const Step& step, std::size_t input) const {
    return may_assume_equal(site_.shape(step.inputs[input]), site_.shape(step.outputs[0]));
  }

  /// Follows an input of `reader`, which comes before the softmax or is it.
  bool follow_scores(const Step& reader, std::size_t input,
                     int left) {  // NOLINT(misc-no-recursion)
    const Step* step = site_.sole_producer(reader.inputs[input]);
    if (step == nullptr || --left == 0 || (!reorders(reader) && !keeps_shape(reader, input)))
      return false;
    if (step->is<MatrixProduct>()) return add_if(true, Kind::product, *step);
    if (reorders(*step)) return add_if(follow_scores(*step, 0, left), Kind::view, *step);
    if (const std::optional<WithNumber> scaled = as_scaled(site_, step)) {
      const std::size_t side = scaled->tensor == step->inputs[0] ? 0 : 1;
      return add_if(follow_scores(*step, side, left), Kind::scale, *step, side, scaled->number);
    }
    if (const std::optional<WithNumber> bound = with_number(site_, step, Function::maximum);
        bound && bound->number < -3.4e38)
      return add_if(follow_scores(*step, 0, left), Kind::lower_bound, *step, 0, bound->number);
    if (applies(site_, step, Function::subtract))
      return add_if(follow_scores(*step, 0, left), Kind::bias, *step, 0, -1);
    if (applies(site_, step, Function::add)) {
      return add_if(follow_scores(*step, 0, left), Kind::bias, *step, 0) ||
             add_if(follow_scores(*step, 1, left), Kind::bias, *step, 1);
    }
    for (std::size_t side = 1; applies(site_, step, Function::where) && side < 3; ++side) {
      if (const std::optional<double> fill = site_.number(step->inputs[3 - side]))
        return add_if(follow_scores(*step, side, left), Kind::fill, *step, side, *fill);
    }
    return false;
  }

  const PatternSite& site_;
};

}  // namespace sennit::detail::patterns
