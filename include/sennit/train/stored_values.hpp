#pragma once

// What the parts of a checkpoint share.

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include <sennit/core/float_class.hpp>
#include <sennit/core/tensor.hpp>
#include <sennit/io/file_format.hpp>
#include <sennit/io/tensor_dict.hpp>

namespace sennit::detail {

inline void require_stored(const TensorDict& dict, const std::string& name, const Shape& shape) {
  if (!dict.contains(name)) fail({"\"", name, "\" is missing."});
  if (dict.shape(name) != shape)
    fail({"\"", name, "\" has shape ", {dict.shape(name)}, ", but must have ", {shape}, "."});
}

/// Returns the tensor `name` of `dict`, which is to replace `current`. Refuses a value that is not
/// finite, unless `current` has the same one in its place, as a mask has.
inline Array<float> checked_weights(const TensorDict& dict, const std::string& name,
                                    const Shape& shape, std::span<const float> current = {}) {
  require_stored(dict, name, shape);
  Array<float> values = dict.get<float>(name);
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (is_finite(values[i])) continue;
    const auto bits = std::bit_cast<std::uint32_t>(values[i]);
    if (i < current.size() && bits == std::bit_cast<std::uint32_t>(current[i])) continue;
    fail({"value ", i, " of \"", name, "\" is ", std::to_string(values[i]),
          ", but must be finite; take the weights from before the run diverged."});
  }
  return values;
}

/// Refuses different tensors under two names of one parameter.
inline void require_tied(const TensorDict& dict, const std::string& name,
                         const std::string& other) {
  if (Tensor{dict.get<float>(name)} == Tensor{dict.get<float>(other)}) return;
  fail({"\"", name, "\" and \"", other, "\" differ, but are tied here; list them in ",
        "TrainOptions::separate to keep both."});
}

template <class T, std::size_t Count>
std::array<T, Count> stored_values(const TensorDict& dict, const std::string& name) {
  require_stored(dict, name, {int64_t{Count}});
  std::array<T, Count> values{};
  std::ranges::copy(dict.get<T>(name), values.begin());
  return values;
}

/// Returns the shortest text that reads back as the same number, in every locale.
inline std::string exact_text(float value) {
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), value).ptr};
}

/// Refuses a checkpoint whose metadata has another value for a setting.
inline void require_setting(const TensorDict& dict, const std::string& key,
                            const std::string& now) {
  const auto found = dict.metadata.find(key);
  if (found != dict.metadata.end() && found->second == now) return;
  fail({"it was saved with ", key, " = ", found != dict.metadata.end() ? found->second : "nothing",
        ", but that is now ", now, "."});
}

inline constexpr FileFormat checkpoint_format{"sennit.checkpoint", 2, 2};
inline constexpr FileFormat narrow_format{"sennit.narrow_weights", 2, 2};

}  // namespace sennit::detail
