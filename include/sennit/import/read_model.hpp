#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include <sennit/graph/naming.hpp>
#include <sennit/import/caffe.hpp>
#include <sennit/import/onnx.hpp>
#include <sennit/import/relay.hpp>
#include <sennit/io/file.hpp>
#include <sennit/io/safetensors.hpp>

namespace sennit {
namespace detail {

inline std::string_view as_text(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// Refuses what people often have in place of `format`.
inline std::string_view require_plausible(std::string_view file, const char* format) {
  if (const char* other = guess_other_format(file))
    fail({"this is ", other, ", but must be ", format, "."});
  return file;
}

inline Graph import_onnx(const std::string& name, std::string_view file,
                         const std::optional<std::filesystem::path>& folder) {
  Graph graph{name};
  naming(name, [&] {
    const onnx::Importer importer{graph, require_plausible(file, "an ONNX model"), folder};
  });
  return graph;
}

inline Graph import_caffe(const std::string& name, std::string_view text,
                          const std::string& weights_name,
                          std::optional<std::string_view> weights) {
  Graph graph{name};
  const caffe::Blobs blobs = !weights ? caffe::Blobs{} : naming(weights_name, [&] {
    return caffe::index_blobs(require_plausible(*weights, "a caffemodel"));
  });
  naming(name, [&] {
    const caffe::Importer importer{graph, require_plausible(text, "a prototxt"),
                                   weights ? &blobs : nullptr};
  });
  return graph;
}

inline Graph import_relay(const std::string& name, std::string_view text,
                          const TensorDict* weights) {
  Graph graph{name};
  naming(name, [&] {
    const relay::Importer importer{graph, require_plausible(text, "Relay text"), weights};
  });
  return graph;
}

}  // namespace detail

/// From a file's bytes. Weights in other files are refused.
[[nodiscard]] inline Graph parse_onnx(std::span<const std::byte> bytes) {
  return detail::import_onnx("parse_onnx", detail::as_text(bytes), {});
}

/// From a prototxt's text, and a caffemodel's bytes.
[[nodiscard]] inline Graph parse_caffe(std::string_view text) {
  return detail::import_caffe("parse_caffe", text, {}, {});
}
[[nodiscard]] inline Graph parse_caffe(std::string_view text, std::span<const std::byte> weights) {
  return detail::import_caffe("parse_caffe", text, "parse_caffe", detail::as_text(weights));
}

[[nodiscard]] inline Graph parse_relay(std::string_view text) {
  return detail::import_relay("parse_relay", text, nullptr);
}
[[nodiscard]] inline Graph parse_relay(std::string_view text, const TensorDict& weights) {
  return detail::import_relay("parse_relay", text, &weights);
}

/// By its extension: `.onnx`; `.prototxt`, with `weights` a caffemodel; or `.relay`, with `weights`
/// a safetensors file. The last two may go without weights.
[[nodiscard]] inline Graph read_model(const std::filesystem::path& path,
                                      const std::filesystem::path& weights = {}) {
  const std::string name = path.string();
  std::string extension = path.extension().string();
  for (char& c : extension) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  if (extension != ".onnx" && extension != ".prototxt" && extension != ".relay") {
    detail::fail({name, ": a model's name must end in .onnx, .prototxt or .relay."});
  }
  if (extension == ".onnx" && !weights.empty())
    detail::fail({name, ": an ONNX model names its own weights, so none may be given."});
  const std::vector<std::byte> file = detail::read_file(path);
  const std::string_view text = detail::as_text(file);
  if (extension == ".onnx") return detail::import_onnx(name, text, path.parent_path());
  if (weights.empty())
    return extension == ".relay" ? detail::import_relay(name, text, nullptr)
                                 : detail::import_caffe(name, text, {}, {});
  if (extension == ".prototxt")
    return detail::import_caffe(name, text, weights.string(),
                                detail::as_text(detail::read_file(weights)));
  const TensorDict tensors = read_safetensors(weights);
  return detail::import_relay(name, text, &tensors);
}

}  // namespace sennit
