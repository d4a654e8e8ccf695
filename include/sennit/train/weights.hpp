#pragma once

// A graph's weights by name, and their narrow forms. docs/training.md has the format.

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <vector>

#include <sennit/core/naming.hpp>
#include <sennit/gemm/rounding.hpp>
#include <sennit/graph/graph.hpp>
#include <sennit/io/safetensors.hpp>
#include <sennit/train/merged_tensors.hpp>
#include <sennit/train/stored_values.hpp>

namespace sennit {
namespace detail {

template <class Half>
void store_halves(TensorDict& dict, const std::string& name, const Array<float>& weights) {
  std::vector<Half> halves;
  halves.reserve(weights.size());
  for (const float weight : weights) halves.emplace_back(weight);
  dict.set(name, halves, weights.shape());
}

/// Replaces a matrix of `dict` by integer codes and scales. An 8-bit code is stored plus 128. A
/// 4-bit code is stored plus 8, two to a byte, with the first in the low half.
inline void store_integers(TensorDict& dict, const std::string& name, const Array<float>& weights,
                           int64_t depth, WeightFormat format) {
  const bool paired = format == WeightFormat::i4;
  const int64_t rows = std::ssize(weights) / depth;
  const int64_t row_bytes = paired ? ceil_div(depth, 2) : depth;
  std::vector<std::uint8_t> codes(to_size(rows * row_bytes));
  std::vector<std::uint8_t> multipliers;
  std::vector<float> scales;
  for (int64_t row = 0; row < rows; ++row) {
    const IntegerRow integers{format, {weights.data() + row * depth, to_size(depth)}};
    scales.push_back(integers.scale());
    for (int64_t i = 0; i < depth; ++i) {
      if (i % group_weights == 0)
        multipliers.push_back(static_cast<std::uint8_t>(integers.multiplier(i)));
      const int code = integers.code(i, multipliers.back());
      codes[to_size(row * row_bytes + (paired ? i / 2 : i))] |=
          static_cast<std::uint8_t>(paired ? (code + 8) << (i % 2 * 4) : code + 128);
    }
  }
  dict.erase(name);
  dict.set(name + ":shape", weights.shape(), {std::ssize(weights.shape())});
  dict.set(name + ":codes", codes, {rows, row_bytes});
  dict.set(name + ":scales", scales, {rows});
  if (paired) dict.set(name + ":multipliers", multipliers, {rows, ceil_div(depth, group_weights)});
}

/// Replaces a tensor of `dict` by its narrow form.
inline void narrow_tensor(TensorDict& dict, const std::string& name, int64_t depth,
                          WeightFormat format) {
  const Array<float> weights = dict.get<float>(name);
  require_storable({"Trainer", name}, format, weights);
  if (format == WeightFormat::bf16) store_halves<bf16>(dict, name, weights);
  if (format == WeightFormat::f16) store_halves<f16>(dict, name, weights);
  if (is_integer(format)) store_integers(dict, name, weights, depth, format);
}

inline Array<float> widen_integers(const TensorDict& dict, const std::string& name) {
  const Array<int64_t> extents = dict.get<int64_t>(name + ":shape");
  const Array<float> scales = dict.get<float>(name + ":scales");
  const int64_t size = count_values({"the weights", name}, extents);
  const int64_t rows = std::ssize(scales);
  if (rows == 0 || size % rows != 0)
    fail(ErrorCode::malformed_file,
         {"\"", name, "\" has ", size, " values, but ", rows, " scales."});
  const int64_t depth = size / rows;
  const int64_t groups = ceil_div(depth, group_weights);
  const bool paired = dict.contains(name + ":multipliers");
  const int64_t row_bytes = paired ? ceil_div(depth, 2) : depth;
  require_stored(dict, name + ":codes", {rows, row_bytes});
  if (paired) require_stored(dict, name + ":multipliers", {rows, groups});
  const auto codes = dict.get<std::uint8_t>(name + ":codes");
  const auto multipliers =
      paired ? dict.get<std::uint8_t>(name + ":multipliers") : Array<std::uint8_t>{};
  Array<float> weights{Shape(extents.begin(), extents.end())};
  for (int64_t at = 0; at < size; ++at) {
    const int64_t row = at / depth;
    const int64_t i = at % depth;
    const int byte = codes[to_size(row * row_bytes + (paired ? i / 2 : i))];
    const int code = paired ? ((byte >> (i % 2 * 4) & 15) - 8) *
                                  multipliers[to_size(row * groups + i / group_weights)]
                            : byte - 128;
    weights[to_size(at)] = scales[to_size(row)] * static_cast<float>(code);
  }
  return weights;
}

/// Returns the weights of a checkpoint, or narrow weights, as float32 under their plain names. Any
/// other dict is returned as it is.
inline TensorDict plain_weights(const TensorDict& dict) {
  const bool is_checkpoint = checkpoint_format.version_of(dict) > 0;
  if (!is_checkpoint && narrow_format.version_of(dict) == 0) return dict;
  TensorDict plain;
  if (!is_checkpoint) {
    plain.metadata = dict.metadata;
    plain.metadata.erase(narrow_format.name);
    plain.metadata.erase(checksum_key);
  }
  for (const std::string& key : dict.names()) {
    const std::string stem = key.substr(0, key.rfind(':'));
    if (is_checkpoint) {
      if (key.starts_with("weights/")) plain.set(key.substr(8), dict.get<float>(key));
    } else if (stem == key || !dict.contains(stem + ":codes")) {
      plain.set(key, dict.get<float>(key));
    } else if (!plain.contains(stem)) {
      plain.set(stem, widen_integers(dict, stem));
    }
  }
  return plain;
}

/// The parameter of `graph` that `name` is a separate copy of, as "w#2" is of "w". Empty if there
/// is none, or if the graph has that copy itself.
inline std::string copied_parameter(const std::string& name, const GraphData& graph) {
  const std::string stem = without_copy_number(name);
  return graph.parameters.contains(stem) && !graph.parameters.contains(name) ? stem : "";
}

/// Refuses to give the tensor `name` of `weights` to several layers of the graph, if `weights` has
/// others that could be meant for some of them: tensors of that shape, with other values, that no
/// parameter takes. A state dict has those under the names that the exporter dropped.
inline void require_no_rivals(const TensorDict& weights, const GraphData& graph,
                              const std::string& name) {
  if (!weights.contains(name)) return;
  std::vector<std::string> rivals;
  for (const std::string& other : weights.names()) {
    if (!graph.parameters.contains(other) && weights.shape(other) == weights.shape(name) &&
        Tensor{weights.get<float>(other)} != Tensor{weights.get<float>(name)})
      rivals.push_back(other);
  }
  if (rivals.empty()) return;
  fail({"the exporter stored \"", name, "\" once for several layers, ",
        "and the file does not tell whether any of ", quoted_names(rivals),
        " belongs to one of them. Name those layers' tensors \"", name, "\", \"", name,
        "#2\" and so on, in the order in which they run, ",
        "or erase those that belong to none, or export the network with these weights."});
}

/// Adds to `weights` what `TrainOptions::separate` added to the graph, so that the weights of a
/// file still fit it: a missing copy is its original, and a bias that the exporter dropped is
/// zeros.
inline void add_missing_copies(TensorDict& weights, const GraphData& graph) {
  for (const auto& [name, value] : graph.parameters) {
    const auto imported = graph.imported.find(value.id());
    if (weights.contains(name) || imported == graph.imported.end()) continue;
    if (imported->second.was_dropped) {
      const std::string layer = name.substr(0, name.rfind('.'));
      if (weights.contains(layer + ".weight") && !weights.shape(layer + ".weight").empty())
        weights.set(name, Array<float>{Shape{weights.shape(layer + ".weight")[0]}});
    }
    const std::string stem = without_copy_number(name);
    const auto original = graph.parameters.find(stem);
    if (original != graph.parameters.end() && original->second == imported->second.original &&
        weights.contains(stem)) {
      require_no_rivals(weights, graph, stem);
      weights.set(name, weights.get<float>(stem));
    }
  }
}

/// Refuses a tensor of `weights` that is named for one of the graph's layers, but is not a
/// parameter of that layer.
inline void require_taken(const TensorDict& weights, const GraphData& graph) {
  const auto layer_of = [](const std::string& name) { return name.substr(0, name.rfind('.') + 1); };
  std::set<std::string> layers;
  for (const auto& [name, value] : graph.parameters) layers.insert(layer_of(name));
  layers.erase("");
  std::string unused;
  for (const std::string& name : weights.names()) {
    if (const std::string original = copied_parameter(name, graph); !original.empty())
      fail({"\"", name, "\" is a separate copy of \"", original,
            "\", but here that is one parameter; list it in TrainOptions::separate."});
    if (layers.contains(layer_of(name)) && !graph.parameters.contains(name) &&
        !name.ends_with(".num_batches_tracked"))
      unused += (unused.empty() ? "\"" : ", \"") + name + '"';
  }
  if (!unused.empty()) fail({"their layers have no place for ", unused, "."});
}

}  // namespace detail

/// Reads a state dict, a checkpoint's weights, or what `Trainer::narrow_weights` gave. Integer
/// codes come back as the floats that they stand for.
[[nodiscard]] inline TensorDict read_weights(const std::filesystem::path& path) {
  const TensorDict dict = read_safetensors(path);
  return detail::naming(detail::os::path_text(path), [&] { return detail::plain_weights(dict); });
}

/// Returns a copy of each of the graph's parameters, by name.
[[nodiscard]] inline TensorDict weights_of(const Graph& graph) {
  const detail::GraphData& data = detail::data_of(graph);
  TensorDict dict;
  for (const auto& [name, value] : data.parameters) {
    const Tensor& tensor = *data.constants[detail::to_size(value.id())];
    dict.set(name, tensor.values(), tensor.shape());
  }
  return dict;
}

/// Gives every parameter the tensor of its name, in any form that `read_weights` takes. Tensors of
/// other layers are ignored, so a part of a network can take its weights from the whole. One that
/// is left over in a layer of this graph, by its name up to the last dot, is refused, and so is a
/// value that is not finite. If the weights were trained with `TrainOptions::separate`, the graph
/// gets the same copies. A tensor that an exporter merged is refused if an ignored one could be
/// meant for one of its layers. After an error the graph is as it was.
inline void set_weights(Graph& graph, const TensorDict& weights) {
  using namespace detail;
  graph = naming(data_of(graph).name + ": the weights do not fit", [&] {
    TensorDict plain = plain_weights(weights);
    Graph result = graph;
    restore_attention_biases(
        result, [&](const std::string& layer) { return plain.contains(layer + "bias"); });
    std::set<std::string> copied;
    for (const std::string& name : plain.names())
      copied.insert(copied_parameter(name, data_of(result)));
    copied.erase("");
    if (!copied.empty()) result = with_separate(std::move(result), copied);
    GraphData& data = data_of(result);
    add_missing_copies(plain, data);
    require_taken(plain, data);
    for (const std::string& name : undecided_merged_tensors(data))
      require_no_rivals(plain, data, name);
    std::map<std::int32_t, std::string> first_names;
    for (const auto& [name, value] : data.parameters) {
      auto& tensor = data.constants[to_size(value.id())];
      tensor = std::make_shared<const Tensor>(
          checked_weights(plain, name, tensor->shape(), tensor->values()));
      const auto [first, is_new] = first_names.emplace(value.id(), name);
      if (!is_new) require_tied(plain, name, first->second);
    }
    return result;
  });
}

/// What `set_matching_weights` did, as names in alphabetical order.
struct WeightsReport {
  std::vector<std::string> loaded;
  std::vector<std::string> missing;      ///< Parameters that have no tensor, and are unchanged.
  std::vector<std::string> other_shape;  ///< Parameters whose tensor does not fit; also unchanged.
  std::vector<std::string> unused;       ///< Tensors that have no parameter.
};

/// Like `set_weights`, but loads only the tensors whose names and shapes fit, and reports the rest.
[[nodiscard]] inline WeightsReport set_matching_weights(Graph& graph, const TensorDict& weights) {
  using namespace detail;
  WeightsReport report;
  TensorDict merged = weights_of(graph);
  naming(data_of(graph).name + ": the weights do not fit", [&] {
    const TensorDict plain = plain_weights(weights);
    for (const std::string& name : undecided_merged_tensors(data_of(graph)))
      require_no_rivals(plain, data_of(graph), name);
    for (const std::string& name : merged.names()) {
      if (!plain.contains(name)) {
        report.missing.push_back(name);
      } else if (plain.shape(name) != merged.shape(name)) {
        report.other_shape.push_back(name);
      } else {
        merged.set(name, plain.get<float>(name));
        report.loaded.push_back(name);
      }
    }
    for (const std::string& name : plain.names()) {
      if (!merged.contains(name)) report.unused.push_back(name);
    }
  });
  set_weights(graph, merged);
  return report;
}

}  // namespace sennit
