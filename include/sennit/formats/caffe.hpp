#pragma once

// Imports a prototxt's network, as it is in the phase TEST.

#include <algorithm>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include <sennit/formats/caffe_layers.hpp>

namespace sennit::detail::caffe {

class Importer {
 public:
  explicit Importer(Graph& graph) : graph_(graph) {}

  /// Adds the network of the prototxt `text` to the graph. `blobs` is null without a caffemodel.
  [[gnu::cold]] void add_network(std::string_view text, const Blobs* blobs) {
    Scanner{text}.require_at_most(max_nodes, "layers", [depth = int64_t{0}](char c, bool) mutable {
      if (c == '}' || c == '>') --depth;
      return (c == '{' || c == '<') && ++depth == 1;
    });
    const TextField net = parse_prototxt(text);
    add_declared_inputs(net);
    std::vector<const TextField*> layers = net.all("layer");
    for (const TextField* layer : net.all("layers")) layers.push_back(layer);
    std::erase_if(layers, [](const TextField* layer) { return !is_included(*layer); });
    if (blobs != nullptr) {
      matcher_.emplace(*blobs);
      for (const TextField* layer : layers)
        matcher_->count_layer(layer->get<std::string>("name", ""));
    }
    for (const TextField* layer : layers) add_layer(*layer);
    if (matcher_) matcher_->require_unambiguous();
    for (const char* idle : {"name", "force_backward", "debug_info"})
      static_cast<void>(net.all(idle));
    for (const TextField& field : net.fields) {
      if (!field.used)
        fail(ErrorCode::unsupported,
             {"line ", field.line, ": ", field.name, " is not supported in a network."});
    }
    if (data_of(graph_).node_count == 0)
      fail({"the file has no layers, so it is no Caffe network."});
    for (const Blob& blob : made_) {
      if (!blob.is_read && !blob.is_input) graph_.output(blob.value, blob.name);
    }
    order_inputs();
  }

 private:
  struct Blob {
    std::string name;
    Value value;  ///< A Data layer's blob has no value until something reads it.
    bool is_input = false;
    bool is_read = false;
  };

  /// Sorts the graph's inputs into the file's order. A Data layer's inputs were added only when
  /// they were first read.
  void order_inputs() {
    std::unordered_map<std::int32_t, std::size_t> places;
    for (const Blob& blob : made_) places.emplace(blob.value.id(), places.size());
    std::ranges::sort(data_of(graph_).inputs, {},
                      [&](const GraphInput& input) { return places.at(input.value.id()); });
  }

  void define(const std::string& name, Value value, bool is_input = false) {
    latest_[name] = made_.size();
    made_.push_back({name, value, is_input});
  }

  Value read(const std::string& name) {
    const auto found = latest_.find(name);
    if (found == latest_.end())
      fail({"it reads the blob \"", name, "\", which no earlier layer makes."});
    Blob& blob = made_[found->second];
    blob.is_read = true;
    if (!blob.value) blob.value = graph_.input(name);
    return blob.value;
  }

  void add_inputs(const std::vector<std::string>& names, std::vector<Shape> shapes) {
    if (shapes.size() == 1) shapes.resize(names.size(), Shape{shapes[0]});
    if (!shapes.empty() && shapes.size() != names.size())
      fail({"there are ", names.size(), " inputs, but ", shapes.size(), " shapes."});
    for (std::size_t i = 0; i < names.size(); ++i) {
      define(names[i],
             graph_.input(names[i], DataType::float32,
                          shapes.empty() ? std::nullopt : std::optional{shapes[i]}),
             true);
      data_of(graph_).inputs.back().shape_is_a_hint = true;
    }
  }

  static std::vector<Shape> shapes_in(const TextField& message, const char* name) {
    std::vector<Shape> shapes;
    for (const TextField* shape : message.all(name)) shapes.push_back(shape->list<int64_t>("dim"));
    return shapes;
  }

  void add_declared_inputs(const TextField& net) {
    std::vector<Shape> shapes = shapes_in(net, "input_shape");
    const Shape extents = net.list<int64_t>("input_dim");
    if (extents.size() % 4 != 0)
      fail({"input_dim is given ", extents.size(),
            " times, but must be four times for each input."});
    for (auto first = extents.begin(); first != extents.end(); first += 4)
      shapes.emplace_back(first, first + 4);
    add_inputs(net.list<std::string>("input"), shapes);
  }

  /// Whether the phase of a layer or a rule is TEST, as it is by default.
  static bool is_for_test(const TextField& message) {
    const auto phase = message.get<std::string>("phase", "TEST");
    if (phase != "TEST" && phase != "TRAIN" && phase != "0" && phase != "1")
      message.find("phase")->refuse("TRAIN or TEST");
    return phase == "TEST" || phase == "1";
  }

  /// Returns whether an `include` or `exclude` rule matches the phase TEST, at level 0 and with no
  /// stage.
  static bool meets(const TextField* rule) {
    const bool level =
        rule->get<int64_t>("min_level", 0) <= 0 && rule->get<int64_t>("max_level", 0) >= 0;
    const bool stage = rule->all("stage").empty();
    static_cast<void>(rule->all("not_stage"));
    return is_for_test(*rule) && level && stage;
  }

  static bool is_included(const TextField& layer) {
    const auto includes = layer.all("include");
    return includes.empty() ? std::ranges::count_if(layer.all("exclude"), meets) == 0
                            : std::ranges::count_if(includes, meets) > 0;
  }

  /// Returns a layer's type in lower case without underscores, so that "InnerProduct" and the old
  /// INNER_PRODUCT are equal.
  static std::string plain_type(const std::string& type) {
    std::string plain;
    for (const char c : type) {
      if (c != '_') plain += c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
    }
    return plain;
  }

  void add_layer(const TextField& layer) {
    const auto name = layer.get<std::string>("name", "");
    const auto type = layer.get<std::string>("type", "");
    try {
      add_layer(layer, name, type);
    } catch (const Error& error) {
      if (std::string_view{error.what()}.starts_with("line ")) throw;
      fail(error.code(),
           {"line ", layer.line, ": layer \"", name, "\" (", type, "): ", error.what()});
    }
  }

  void add_layer(const TextField& layer, const std::string& name, const std::string& written_type) {
    const std::string type = plain_type(written_type);
    const auto tops = layer.list<std::string>("top");
    if (type.ends_with("loss") || type == "accuracy") return;
    if (type == "silence") {
      for (const std::string& bottom : layer.list<std::string>("bottom")) {
        const auto found = latest_.find(bottom);  // a loss's blob is not found
        if (found != latest_.end()) made_[found->second].is_read = true;
      }
      return;
    }
    if (type == "input") {
      add_inputs(tops, shapes_in(layer.message("input_param"), "shape"));
      std::vector<std::string> unread;
      layer.list_unread(unread);
      if (!unread.empty()) fail(ErrorCode::unsupported, {unread[0], " is not supported."});
      return;
    }
    if (type.ends_with("data") && layer.all("bottom").empty()) {
      for (const std::string& top : tops) define(top, {}, true);
      return;
    }
    std::vector<Value> bottoms;
    for (const std::string& bottom : layer.list<std::string>("bottom"))
      bottoms.push_back(read(bottom));
    for (const char* idle : {"param", "blobs_lr", "weight_decay", "loss_weight", "propagate_down",
                             "blob_share_mode"}) {
      for (const TextField* field : layer.all(idle)) field->ignore();
    }
    if (!is_for_test(layer) && (type == "dropout" || type == "batchnorm"))
      layer.find("phase")->refuse("TEST");
    std::vector<Value> results =
        LayerBuilder{graph_, layer, name, bottoms, matcher_ ? &*matcher_ : nullptr, named_}.build(
            type, tops.size());
    std::vector<std::string> unread;
    if (!results.empty()) layer.list_unread(unread);
    if (results.empty() || !unread.empty()) {
      results = graph_.add_many(tops.size(), "caffe." + written_type, bottoms, {}, name);
      std::string& unsupported = data_of(graph_).body.nodes.back().unsupported;
      for (const std::string& setting : unread)
        unsupported += (unsupported.empty() ? "" : " and ") + setting;
    }
    if (results.size() != tops.size())
      fail({"it has ", tops.size(), " tops, but makes ", results.size(), "."});
    for (std::size_t i = 0; i < tops.size(); ++i) define(tops[i], results[i]);
  }

  Graph& graph_;
  std::optional<BlobMatcher> matcher_;  ///< None without a caffemodel.
  NamedBlobs named_;
  /// All blobs in order. An in-place layer adds a new blob under the old name.
  std::vector<Blob> made_;
  std::unordered_map<std::string, std::size_t> latest_;
};

}  // namespace sennit::detail::caffe
