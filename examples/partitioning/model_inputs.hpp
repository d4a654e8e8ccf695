#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <stdexcept>
#include <string>
#include <vector>

#include <sennit/model.hpp>

namespace partitioning {

/// In lower case, with its dot.
inline std::string extension_of(const std::filesystem::path& name) {
  std::string text = name.extension().string();
  for (char& c : text) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return text;
}

/// The declared ones, with `batch` for an input's one open extent, on whichever axis that is. A
/// Caffe file's batch is only a hint, so it counts as open.
inline std::vector<sennit::Shape> input_shapes(const std::vector<sennit::Port>& inputs,
                                               const std::filesystem::path& name,
                                               std::int64_t batch = 1) {
  std::vector<sennit::Shape> shapes;
  for (const sennit::Port& port : inputs) {
    if (!port.shape)
      throw std::runtime_error("the input \"" + port.name +
                               "\" declares no shape; partition takes one with --input.");
    sennit::Shape& shape = shapes.emplace_back(*port.shape);
    if (!shape.empty() && extension_of(name) == ".prototxt") shape[0] = -1;
    if (std::ranges::count(shape, -1) > 1)
      throw std::runtime_error(
          "the input \"" + port.name +
          "\" leaves more than its batch open; partition takes a shape with --input.");
    std::ranges::replace(shape, -1, batch);
  }
  return shapes;
}

}  // namespace partitioning
