#pragma once

// The entry points of the Caffe importer. A program that reads no other format can include this
// alone.

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include <sennit/core/naming.hpp>
#include <sennit/formats/caffe.hpp>
#include <sennit/graph/graph.hpp>
#include <sennit/io/file_contents.hpp>
#include <sennit/io/sniff.hpp>

namespace sennit::detail {

/// Imports the prototxt `text`. `blobs` is null without a caffemodel.
[[gnu::cold]] inline Graph import_prototxt(const std::string& name, std::string_view text,
                                           const caffe::Blobs* blobs) {
  Graph graph{name};
  naming_file(name, [&] {
    require_plausible(text, "a prototxt");
    caffe::Importer{graph}.add_network(text, blobs);
  });
  return graph;
}

[[gnu::cold]] inline Graph import_caffe_contents(const std::string& name, std::string_view text,
                                                 const std::string& weights_name,
                                                 FileContents weights) {
  const caffe::Blobs blobs = naming_file(weights_name, [&] {
    require_plausible(weights.text(), "a caffemodel");
    return caffe::index_blobs(weights);
  });
  return import_prototxt(name, text, &blobs);
}

/// Imports a Caffe network from a prototxt's text, and optionally a caffemodel's bytes. The names
/// open the messages about each.
[[gnu::cold]] inline Graph import_caffe(const std::string& name, std::string_view text,
                                        const std::string& weights_name,
                                        std::optional<std::string_view> weights) {
  if (!weights) return import_prototxt(name, text, nullptr);
  return import_caffe_contents(name, text, weights_name, FileContents::in_memory(*weights));
}

}  // namespace sennit::detail

namespace sennit {

/// Imports the prototxt at `path`, with the caffemodel at `weights` unless that path is empty.
[[nodiscard, gnu::cold]] inline Graph read_caffe(const std::filesystem::path& path,
                                                 const std::filesystem::path& weights = {}) {
  const detail::FileContents network = detail::FileContents::of_file(path);
  if (weights.empty())
    return detail::import_prototxt(detail::os::path_text(path), network.text(), nullptr);
  return detail::import_caffe_contents(detail::os::path_text(path), network.text(),
                                       detail::os::path_text(weights),
                                       detail::FileContents::of_file(weights));
}

}  // namespace sennit
