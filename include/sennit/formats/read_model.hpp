#pragma once

// Imports a model in any format. The importers take long to compile, so this header only declares
// them. formats/importers.hpp has the definitions.

#include <cstddef>
#include <filesystem>
#include <optional>
#include <span>
#include <string_view>

#include <sennit/core/build.hpp>
#include <sennit/graph/graph.hpp>
#include <sennit/io/tensor_dict.hpp>

namespace SENNIT_KERNELS {
Graph import_onnx_bytes(ThisBuild build, std::span<const std::byte> bytes);
Graph import_caffe_bytes(ThisBuild build, std::string_view text,
                         std::optional<std::span<const std::byte>> weights);
Graph import_relay_tensors(ThisBuild build, std::string_view text, const TensorDict* weights);
Graph import_file(ThisBuild build, const std::filesystem::path& path,
                  const std::filesystem::path& weights);
}  // namespace SENNIT_KERNELS

namespace sennit {

/// Imports an ONNX model from its file's bytes. Weights in other files are refused.
[[nodiscard]] inline Graph parse_onnx(std::span<const std::byte> bytes) {
  return import_onnx_bytes(detail::ThisBuild{}, bytes);
}

/// Imports a Caffe network from a prototxt's text, and optionally a caffemodel's bytes.
[[nodiscard]] inline Graph parse_caffe(std::string_view text) {
  return import_caffe_bytes(detail::ThisBuild{}, text, std::nullopt);
}
[[nodiscard]] inline Graph parse_caffe(std::string_view text, std::span<const std::byte> weights) {
  return import_caffe_bytes(detail::ThisBuild{}, text, weights);
}

/// Imports a program in Relay's text format, optionally with its weights.
[[nodiscard]] inline Graph parse_relay(std::string_view text) {
  return import_relay_tensors(detail::ThisBuild{}, text, nullptr);
}
[[nodiscard]] inline Graph parse_relay(std::string_view text, const TensorDict& weights) {
  return import_relay_tensors(detail::ThisBuild{}, text, &weights);
}

/// Imports a model in the format that its extension names: `.onnx`; `.prototxt`, with `weights` a
/// caffemodel; or `.relay`, with `weights` a safetensors file. The last two may go without weights.
[[nodiscard]] inline Graph read_model(const std::filesystem::path& path,
                                      const std::filesystem::path& weights = {}) {
  return import_file(detail::ThisBuild{}, path, weights);
}

}  // namespace sennit
