#pragma once

// Defines the functions that formats/read_model.hpp declares.

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include <sennit/core/letter_case.hpp>
#include <sennit/formats/caffe_file.hpp>
#include <sennit/formats/onnx_file.hpp>
#include <sennit/formats/read_model.hpp>
#include <sennit/formats/relay_file.hpp>
#include <sennit/io/file.hpp>

namespace SENNIT_KERNELS {

SENNIT_COMPILED_ONCE Graph import_onnx_bytes(ThisBuild /*build*/,
                                             std::span<const std::byte> bytes) {
  return import_onnx("parse_onnx", as_text(bytes));
}

SENNIT_COMPILED_ONCE Graph import_caffe_bytes(ThisBuild /*build*/, std::string_view text,
                                              std::optional<std::span<const std::byte>> weights) {
  if (!weights) return import_caffe("parse_caffe", text, {}, std::nullopt);
  return import_caffe("parse_caffe", text, "parse_caffe", as_text(*weights));
}

SENNIT_COMPILED_ONCE Graph import_relay_tensors(ThisBuild /*build*/, std::string_view text,
                                                const TensorDict* weights) {
  return import_relay("parse_relay", text, weights);
}

SENNIT_COMPILED_ONCE Graph import_file(ThisBuild /*build*/, const std::filesystem::path& path,
                                       const std::filesystem::path& weights) {
  const std::string name = detail::os::path_text(path);
  const std::string extension = lower_case(detail::os::path_text(path.extension()));
  if (extension == ".prototxt") return read_caffe(path, weights);
  if (extension == ".relay") return read_relay(path, weights);
  if (extension != ".onnx")
    fail({name, ": a model's name must end in .onnx, .prototxt or .relay."});
  if (!weights.empty())
    fail({name, ": an ONNX model names its own weights, so none may be given."});
  return read_onnx(path);
}

}  // namespace SENNIT_KERNELS
