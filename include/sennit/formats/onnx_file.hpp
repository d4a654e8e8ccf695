#pragma once

// The entry points of the ONNX importer. A program that reads no other format can include this
// alone.

#include <filesystem>
#include <string>
#include <string_view>

#include <sennit/core/naming.hpp>
#include <sennit/formats/onnx.hpp>
#include <sennit/graph/graph.hpp>
#include <sennit/io/file_contents.hpp>
#include <sennit/io/sniff.hpp>

namespace sennit::detail {

[[gnu::cold]] inline Graph import_onnx_contents(const std::string& name, FileContents contents) {
  Graph graph{name};
  naming_file(name, [&] {
    require_plausible(contents.text(), "an ONNX model");
    onnx::Importer{graph, contents}.add_model();
  });
  mark_imported(graph, true);
  return graph;
}

/// Imports an ONNX model from its file's bytes. `name` opens each message. Weights in other files
/// are refused.
[[gnu::cold]] inline Graph import_onnx(const std::string& name, std::string_view file) {
  return import_onnx_contents(name, FileContents::in_memory(file));
}

}  // namespace sennit::detail

namespace sennit {

/// Imports the ONNX model at `path`, with its external data.
[[nodiscard, gnu::cold]] inline Graph read_onnx(const std::filesystem::path& path) {
  return detail::import_onnx_contents(detail::os::path_text(path),
                                      detail::FileContents::of_file(path));
}

}  // namespace sennit
