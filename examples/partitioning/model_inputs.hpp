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

/// Returns the inputs with -1 for each extent that the user may choose. A Caffe file's batch is
/// only a hint, so it counts as open.
inline std::vector<sennit::Port> open_inputs(std::vector<sennit::Port> inputs,
                                             const std::filesystem::path& name) {
  for (sennit::Port& port : inputs) {
    if (port.shape && !port.shape->empty() && extension_of(name) == ".prototxt")
      port.shape->front() = -1;
  }
  return inputs;
}

/// Returns the declared shapes, with `batch` for an input's one open extent, on whichever axis that
/// is. An input that leaves more open is an error, whose message ends with `advice`.
inline std::vector<sennit::Shape> input_shapes(const std::vector<sennit::Port>& inputs,
                                               const std::filesystem::path& name,
                                               std::int64_t batch = 1,
                                               const std::string& advice = "give it with --shape") {
  std::vector<sennit::Shape> shapes;
  for (const sennit::Port& port : open_inputs(inputs, name)) {
    if (!port.shape)
      throw std::runtime_error("the input \"" + port.name + "\" declares no shape; " + advice +
                               '.');
    sennit::Shape& shape = shapes.emplace_back(*port.shape);
    if (std::ranges::count(shape, -1) > 1)
      throw std::runtime_error("the shape of the input \"" + port.name +
                               "\" leaves more than its batch open; " + advice + '.');
    std::ranges::replace(shape, -1, batch);
  }
  return shapes;
}

}  // namespace partitioning
