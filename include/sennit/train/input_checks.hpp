#pragma once

// Labels and indices are checked in steps of their own, so that a GPU's kernels never meet one that
// is out of range, and the message can name it. These are the host's forms of those steps.

#include <algorithm>
#include <span>
#include <string>

#include <sennit/core/float_class.hpp>
#include <sennit/graph/custom_operator.hpp>
#include <sennit/math/walk.hpp>

namespace sennit::detail {

/// Returns the error message for a value that is out of range, at the row-major `index`.
inline std::string out_of_range(const char* what, std::span<const int64_t> shape, int64_t index,
                                const std::string& value, int64_t least, int64_t most) {
  std::string place;
  for (const int64_t one : place_in(shape, index))
    place += (place.empty() ? "" : ", ") + std::to_string(one);
  return "the " + std::string{what} + " at [" + place + "] is " + value + ", but must be from " +
         std::to_string(least) + " to " + std::to_string(most) + ".";
}

/// Copies integers of either width, each of which must be from `least` to `most`.
inline void copy_checked(const char* what, const TensorRef& from, int64_t least, int64_t most,
                         Tensor& to) {
  const std::span<std::int32_t> values = to.values<std::int32_t>();
  for (int64_t i = 0; i < to.size(); ++i) {
    const int64_t value = from.type() == DataType::int32 ? from.values<std::int32_t>()[to_size(i)]
                                                         : from.values<int64_t>()[to_size(i)];
    if (value < least || value > most)
      fail({out_of_range(what, from.shape(), i, std::to_string(value), least, most)});
    values[to_size(i)] = static_cast<std::int32_t>(value);
  }
}

inline void check_ctc_target(std::size_t sequence, std::span<const std::int32_t> labels,
                             int64_t frames, int64_t blank) {
  const auto end = std::ranges::find(labels, -1);
  if (std::any_of(end, labels.end(), [](std::int32_t label) { return label != -1; }))
    fail({"the target of sequence ", sequence, " has a label after a -1, which must only pad it."});
  int64_t needed = 0;
  for (auto label = labels.begin(); label != end; ++label) {
    if (*label == blank)
      fail({"the target of sequence ", sequence, " holds the blank, ", blank, "."});
    needed += label != labels.begin() && *label == label[-1] ? 2 : 1;
  }
  if (needed > frames) {
    fail({"the target of sequence ", sequence, " has ", end - labels.begin(), " labels and needs ",
          needed, " frames, but its input has ", frames, "."});
  }
}

/// The custom operators that check a batch. Those that need limits take them as a last input, of
/// int64.
struct InputChecks {
  using In = std::span<const TensorRef>;
  using Out = std::span<Tensor>;

  InputChecks() {
    for (CustomOperator* check : {&indices, &labels, &ctc, &probabilities}) check->is_pure = true;
  }

  /// Checks a `Gather`'s indices. The limit is the extent of the axis.
  CustomOperator indices{.name = "indices", .kernel = [](In in, Out out, const Attributes&) {
                           const int64_t extent = in[1].values<int64_t>()[0];
                           copy_checked("index", in[0], -extent, extent - 1, out[0]);
                         }};

  /// Checks class labels. The limit is the number of classes. The second output is the number of
  /// labels that are not masked, but at least 1.
  CustomOperator labels{
      .name = "labels", .kernel = [](In in, Out out, const Attributes&) {
        copy_checked("label", in[0], -1, in[1].values<int64_t>()[0] - 1, out[0]);
        const int64_t masked = std::ranges::count(out[0].values<std::int32_t>(), -1);
        out[1].values()[0] = static_cast<float>(std::max<int64_t>(out[0].size() - masked, 1));
      }};

  /// Checks CTC's labels and lengths. The limits are the number of classes, the number of steps,
  /// and the blank.
  CustomOperator ctc{.name = "ctc", .kernel = [](In in, Out out, const Attributes&) {
                       const std::span<const int64_t> limits = in[2].values<int64_t>();
                       copy_checked("label", in[0], -1, limits[0] - 1, out[0]);
                       copy_checked("length", in[1], 0, limits[1], out[1]);
                       const auto longest = to_size(out[0].shape()[1]);
                       for (std::size_t i = 0; i < to_size(out[1].size()); ++i) {
                         check_ctc_target(
                             i, out[0].values<std::int32_t>().subspan(i * longest, longest),
                             out[1].values<std::int32_t>()[i], limits[2]);
                       }
                     }};

  /// Checks that targets are from 0 to 1, and takes no limits. Its output is a zero for the loss to
  /// depend on.
  CustomOperator probabilities{
      .name = "probabilities", .kernel = [](In in, Out out, const Attributes&) {
        const std::span<const float> values = in[0].values();
        const auto bad =
            std::ranges::find_if(values, [](float p) { return is_nan(p) || p < 0 || p > 1; });
        if (bad != values.end()) {
          fail({out_of_range("target", in[0].shape(), bad - values.begin(), std::to_string(*bad), 0,
                             1)});
        }
        out[0].values()[0] = 0;
      }};
};

}  // namespace sennit::detail
