#pragma once

// The entry points of the Relay importer. A program that reads no other format can include this
// alone.

#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include <sennit/core/naming.hpp>
#include <sennit/formats/relay.hpp>
#include <sennit/graph/graph.hpp>
#include <sennit/io/file_contents.hpp>
#include <sennit/io/safetensors.hpp>
#include <sennit/io/sniff.hpp>

namespace sennit::detail {

/// Imports Relay's `text`. `weights` is null if there are none.
[[gnu::cold]] inline Graph import_relay_text(const std::string& name, std::string_view text,
                                             const relay::Weights* weights) {
  Graph graph{name};
  naming_file(name, [&] {
    require_plausible(text, "Relay text");
    relay::Importer{graph, text, weights}.add_main();
  });
  mark_imported(graph, false);
  return graph;
}

/// Imports Relay's `text`, with a dictionary of weights unless that is null. `name` opens each
/// message.
[[gnu::cold]] inline Graph import_relay(const std::string& name, std::string_view text,
                                        const TensorDict* weights) {
  if (weights == nullptr) return import_relay_text(name, text, nullptr);
  const relay::Weights tensors{*weights};
  return import_relay_text(name, text, &tensors);
}

}  // namespace sennit::detail

namespace sennit {

/// Imports the Relay text at `path`, with the safetensors file at `weights` unless that path is
/// empty.
[[nodiscard, gnu::cold]] inline Graph read_relay(const std::filesystem::path& path,
                                                 const std::filesystem::path& weights = {}) {
  const detail::FileContents program = detail::FileContents::of_file(path);
  if (weights.empty())
    return detail::import_relay_text(detail::os::path_text(path), program.text(), nullptr);
  detail::FileContents file = detail::FileContents::of_file(weights);
  const detail::SafetensorsIndex index =
      detail::SafetensorsParser{detail::os::path_text(weights),
                                std::as_bytes(std::span{file.text()})}
          .index();
  const detail::relay::Weights tensors{index, file};
  return detail::import_relay_text(detail::os::path_text(path), program.text(), &tensors);
}

}  // namespace sennit
