#pragma once

// Imports a prototxt's network, as it is in the phase TEST.

#include <algorithm>
#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include <sennit/core/letter_case.hpp>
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
    read_state(net.message("state"));
    std::vector<const TextField*> layers = net.all("layer");
    for (const TextField* layer : net.all("layers")) layers.push_back(layer);
    std::erase_if(layers, [this](const TextField* layer) { return !is_included(*layer); });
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
    if (std::ranges::all_of(made_, &Blob::is_input))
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
    Rank rank;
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

  void define(const std::string& name, Value value, Rank rank, bool is_input = false) {
    latest_[name] = made_.size();
    made_.push_back({name, value, rank, is_input});
  }

  const Blob& read(const std::string& name) {
    const auto found = latest_.find(name);
    if (found == latest_.end())
      fail({"it reads the blob \"", name, "\", which no earlier layer makes."});
    Blob& blob = made_[found->second];
    blob.is_read = true;
    if (!blob.value) blob.value = graph_.input(name);
    return blob;
  }

  void add_inputs(const std::vector<std::string>& names, std::vector<Shape> shapes) {
    if (shapes.size() == 1) shapes.resize(names.size(), Shape{shapes[0]});
    if (!shapes.empty() && shapes.size() != names.size())
      fail({"there are ", names.size(), " inputs, but ", shapes.size(), " shapes."});
    for (std::size_t i = 0; i < names.size(); ++i) {
      define(names[i],
             graph_.input(names[i], DataType::float32,
                          shapes.empty() ? std::nullopt : std::optional{shapes[i]}),
             shapes.empty() ? std::nullopt : Rank{std::ssize(shapes[i])}, true);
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

  /// Reads the network's state. Its stages count. Its phase and its level do not, since Caffe too
  /// replaces them when it loads a network for the phase TEST.
  void read_state(const TextField& state) {
    static_cast<void>(is_for_test(state));
    static_cast<void>(state.get<int64_t>("level", 0));
    for (const TextField* stage : state.all("stage")) stages_.insert(stage->as<std::string>());
    require_all_read(state);
  }

  static void require_all_read(const TextField& message) {
    std::vector<std::string> unread;
    message.list_unread(unread);
    if (!unread.empty()) fail(ErrorCode::unsupported, {unread[0], " is not supported."});
  }

  /// Returns whether an `include` or `exclude` rule matches the phase TEST, at level 0 and with the
  /// network's stages.
  [[nodiscard]] bool meets(const TextField& rule) const {
    bool is_met = is_for_test(rule);
    if (rule.get<int64_t>("min_level", 0) > 0) is_met = false;
    if (rule.get<int64_t>("max_level", 0) < 0) is_met = false;
    for (const std::string& stage : rule.list<std::string>("stage"))
      is_met = is_met && stages_.contains(stage);
    for (const std::string& stage : rule.list<std::string>("not_stage"))
      is_met = is_met && !stages_.contains(stage);
    return is_met;
  }

  [[nodiscard]] bool is_included(const TextField& layer) const {
    const bool includes = !layer.all("include").empty();
    bool is_met = false;
    for (const TextField* rule : layer.all(includes ? "include" : "exclude"))
      is_met = meets(*rule) || is_met;  // each rule is read, or it would be refused
    return is_met == includes;
  }

  /// Returns a layer's type in lower case without underscores, so that "InnerProduct" and the old
  /// INNER_PRODUCT are equal.
  static std::string plain_type(std::string type) {
    std::erase(type, '_');
    return lower_case(std::move(type));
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
      return require_all_read(layer);
    }
    if (type.ends_with("data") && layer.all("bottom").empty()) {
      for (const std::string& top : tops) define(top, {}, std::nullopt, true);
      return;
    }
    std::vector<Value> bottoms;
    Rank rank;
    for (const std::string& bottom : layer.list<std::string>("bottom")) {
      const Blob& blob = read(bottom);
      if (bottoms.empty()) rank = blob.rank;
      bottoms.push_back(blob.value);
    }
    for (const char* idle : {"param", "blobs_lr", "weight_decay", "loss_weight", "propagate_down",
                             "blob_share_mode"}) {
      for (const TextField* field : layer.all(idle)) field->ignore();
    }
    static_cast<void>(is_for_test(layer));
    LayerSite site{graph_, layer, bottoms, rank, matcher_ ? &*matcher_ : nullptr, named_};
    std::vector<Value> results = add_nodes(site, type);
    std::vector<std::string> unread;
    if (!results.empty()) {
      site.finish();
      layer.list_unread(unread);
    }
    if (results.empty() || !unread.empty()) {
      results = graph_.add_many(tops.size(), "caffe." + written_type, bottoms, {}, name);
      site.rank.reset();
      std::string& unsupported = data_of(graph_).body.nodes.back().unsupported;
      for (const std::string& setting : unread)
        unsupported += (unsupported.empty() ? "" : " and ") + setting;
    }
    if (results.size() != tops.size())
      fail({"it has ", tops.size(), " tops, but makes ", results.size(), "."});
    for (std::size_t i = 0; i < tops.size(); ++i) define(tops[i], results[i], site.rank);
  }

  Graph& graph_;
  std::optional<BlobMatcher> matcher_;  ///< None without a caffemodel.
  NamedBlobs named_;
  std::unordered_set<std::string> stages_;
  /// All blobs in order. An in-place layer adds a new blob under the old name.
  std::vector<Blob> made_;
  std::unordered_map<std::string, std::size_t> latest_;
};

}  // namespace sennit::detail::caffe
