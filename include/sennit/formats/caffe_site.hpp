#pragma once

// One Caffe layer, as the function that turns it into nodes sees it.

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <sennit/formats/caffe_weights.hpp>
#include <sennit/graph/graph.hpp>
#include <sennit/io/prototxt.hpp>

namespace sennit::detail::caffe {

/// The blobs that have a name in their layer's `param`. Layers share those of one name.
using NamedBlobs = std::map<std::string, Value>;

/// A blob's number of axes. It is not known after a Data layer, or an input without a shape.
using Rank = std::optional<int64_t>;

/// Returns the number of the value of an enumerated setting, or `otherwise` if it is not given.
/// `names` are the values from number `first` on.
inline int64_t choice_of(const TextField& message, const char* name, int64_t otherwise,
                         std::initializer_list<std::string_view> names, int64_t first = 0) {
  const TextField* field = message.find(name);
  if (field == nullptr) return otherwise;
  const auto given = field->as<std::string>();
  std::string all;
  int64_t number = first;
  for (const std::string_view one : names) {
    if (given == one || given == std::to_string(number)) return number;
    all += all.empty() ? "" : " or ";
    all += one;
    ++number;
  }
  field->refuse(all);
}

/// Returns whether the phase of a layer, a rule or a state is TEST, as it is by default.
inline bool is_for_test(const TextField& message) {
  return choice_of(message, "phase", 1, {"TRAIN", "TEST"}) == 1;
}

/// Returns a setting that must be at least 1.
inline int64_t count_of(const TextField& message, const char* name, int64_t otherwise) {
  const auto count = message.get<int64_t>(name, otherwise);
  if (count < 1 || count > INT32_MAX)
    fail({name, " is ", count, ", but must be at least 1, and below 2^31."});
  return count;
}

class LayerSite {
 public:
  const TextField& layer;
  std::vector<Value> bottoms;
  std::size_t tops;
  /// The first bottom's rank. A layer whose tops have another sets it to theirs.
  Rank rank;

  /// `matcher` is null without a caffemodel.
  LayerSite(Graph& graph, const TextField& text, std::vector<Value> inputs, Rank input_rank,
            BlobMatcher* matcher, NamedBlobs& named)
      : layer(text),
        bottoms(std::move(inputs)),
        tops(text.all("top").size()),
        rank(input_rank),
        graph_(graph),
        name_(text.get<std::string>("name", "")),
        matcher_(matcher),
        stored_(matcher != nullptr ? matcher->next(name_) : LayerBlobs{}),
        written_(text.all("blobs")),
        named_(named) {
    for (const TextField* blob : written_) blob->ignore();
  }

  /// Throws unless the layer has taken all of its blobs.
  void finish() {
    // A layer with no weights leaves the blobs to another of its name.
    if (!has_weights() || (blobs_used_ == 0 && shares_name())) return;
    if (blob_count() != blobs_used_)
      fail({"the weights have ", blob_count(), " blobs for it, but it takes ", blobs_used_, "."});
    if (!stored_.empty()) matcher_->take(name_);
  }

  /// Returns the layer's message `name`, and marks as read the settings that concern only training
  /// or a choice of library.
  [[nodiscard]] const TextField& settings(const std::string& name) const {
    const TextField& message = layer.message(name);
    for (const char* idle : {"weight_filler", "bias_filler", "filler", "engine", "force_nd_im2col",
                             "moving_average_fraction", "stable_prod_grad", "debug_info"}) {
      for (const TextField* field : message.all(idle)) field->ignore();
    }
    return message;
  }

  /// Returns a setting that names an axis of the first bottom. It stays negative, and counts from
  /// the end, only if the rank is not known.
  [[nodiscard]] int64_t axis(const TextField& message, int64_t otherwise,
                             const char* name = "axis") const {
    const auto given = message.get<int64_t>(name, otherwise);
    const int64_t axes = rank.value_or(int64_t{max_rank});
    if (given < -axes || given >= axes)
      fail({name, " is ", given, ", but the bottom has ", rank ? "" : "at most ", axes, " axes."});
    return given < 0 && rank ? given + axes : given;
  }

  /// Returns the layer's one bottom.
  [[nodiscard]] Value only() const {
    if (bottoms.size() != 1) fail({"it has ", bottoms.size(), " bottoms, but must have one."});
    return bottoms[0];
  }

  Value add(const char* op, std::vector<Value> inputs, Attributes attributes = {}) {
    return graph_.add(op, std::move(inputs), std::move(attributes), name_);
  }
  std::vector<Value> add_many(std::size_t outputs, const char* op, std::vector<Value> inputs,
                              Attributes attributes = {}) {
    return graph_.add_many(outputs, op, std::move(inputs), std::move(attributes), name_);
  }
  Value constant(Tensor tensor) { return graph_.constant(std::move(tensor)); }
  Value scalar(float value) { return constant(Tensor::scalar(value)); }
  Value list(const Shape& values) { return constant({values, {std::ssize(values)}}); }

  /// Returns `factor x`, with no node for a factor of 1.
  Value times(Value x, float factor) { return factor == 1 ? x : add("Mul", {x, scalar(factor)}); }
  /// Returns `x + term`, with no node for a term of 0.
  Value plus(Value x, float term) { return term == 0 ? x : add("Add", {x, scalar(term)}); }
  Value as_floats(Value x) { return add("Cast", {x}, {{"to", onnx_code(DataType::float32)}}); }

  // These three give a part of the shape of `x`, as a list that `reshape` takes.
  Value extents_before(Value x, int64_t axis) { return add("Shape", {x}, {{"end", axis}}); }
  Value extents_from(Value x, int64_t axis) { return add("Shape", {x}, {{"start", axis}}); }
  Value extents_after(Value x, int64_t axis) {
    return axis == -1 ? list({}) : extents_from(x, axis + 1);
  }

  /// Reshapes `x` to the extents of all `parts`, one after the other.
  Value reshape(Value x, std::vector<Value> parts) {
    return add("Reshape",
               {x, parts.size() == 1 ? parts[0] : add("Concat", std::move(parts), {{"axis", 0}})});
  }

  /// True if a caffemodel or the prototxt itself is to give the layer's blobs.
  [[nodiscard]] bool has_weights() const { return matcher_ != nullptr || !written_.empty(); }

  /// Reads the layer's next blob, in the shape that it is stored in.
  Tensor next_blob() {
    if (blobs_used_ >= blob_count()) {
      fail({"the weights lack its blob ", blobs_used_,
            shares_name() ? "; each layer of one name needs blobs of its own." : "."});
    }
    const std::size_t index = blobs_used_++;
    return stored_.empty() ? read_written_blob(*written_[index]) : matcher_->read(stored_[index]);
  }

  /// Gives the blob that was read last the shape `shape`, which it must have but for the old
  /// format's ones. One extent may be negative, as for `sennit.MissingWeights`, and is then
  /// inferred.
  [[nodiscard]] Tensor shaped(Tensor blob, Shape shape) const {
    const Shape wanted = shape;
    if (const auto open = std::ranges::find_if(shape, [](int64_t extent) { return extent < 0; });
        open != shape.end()) {
      *open = 1;
      *open = blob.size() / std::max<int64_t>(size_of(shape), 1);
    }
    // The old format pads a shape with ones in front. Some forks put them around a list, too.
    const auto plain = [&](Shape extents) {
      if (shape.size() == 1) std::erase(extents, 1);
      extents.erase(extents.begin(),
                    std::ranges::find_if(extents, [](int64_t extent) { return extent != 1; }));
      return extents;
    };
    if (plain(blob.shape()) != plain(shape))
      fail({"its blob ",
            blobs_used_ - 1,
            " has the shape ",
            {blob.shape()},
            ", but must have ",
            {wanted},
            ", where a negative extent is any."});
    blob.reset(DataType::float32, shape);
    return blob;
  }

  /// Adds the blob that was read last as weights, unless an earlier layer shares it.
  Value learned(Tensor blob) {
    const std::size_t index = blobs_used_ - 1;
    const std::string own = name_ + '.' + std::to_string(index);
    const auto params = layer.all("param");
    const TextField* const param = index < params.size() ? params[index] : nullptr;
    const std::string name = param == nullptr    ? ""
                             : param->is_message ? param->get<std::string>("name", "")
                                                 : param->value;
    if (name.empty()) return add_weights(graph_, own, std::move(blob));
    Value& shared = named_[name];
    if (!shared) return shared = add_weights(graph_, own, std::move(blob));
    // With `share_mode: PERMISSIVE` only the values are the same, and not the shape.
    const Tensor& earlier = *data_of(graph_).constants[to_size(shared.id())];
    if (!std::ranges::equal(earlier.bytes(), blob.bytes()))
      fail({"it shares the param \"", name, "\", but its blob is not the earlier layer's."});
    return earlier.shape() == blob.shape() ? shared : reshape(shared, {list(blob.shape())});
  }

  /// Returns the layer's next weights, which have `shape`. If there are none, `if_missing` are
  /// attributes of `sennit.MissingWeights`, whose input is `like` or else the first bottom.
  Value weights(const Shape& shape, Attributes if_missing = {}, Value like = {}) {
    if (has_weights()) return learned(shaped(next_blob(), shape));
    if_missing.set({"shape", shape});
    return add("sennit.MissingWeights", {like || bottoms.empty() ? like : bottoms[0]},
               std::move(if_missing));
  }

 private:
  [[nodiscard]] bool shares_name() const {
    return matcher_ != nullptr && matcher_->is_shared(name_);
  }
  /// A caffemodel's blobs replace those of the prototxt.
  [[nodiscard]] std::size_t blob_count() const {
    return stored_.empty() ? written_.size() : stored_.size();
  }

  Graph& graph_;
  std::string name_;
  BlobMatcher* matcher_;
  LayerBlobs stored_;                      ///< The layer's blobs in the caffemodel.
  std::vector<const TextField*> written_;  ///< The layer's blobs in the prototxt.
  NamedBlobs& named_;
  std::size_t blobs_used_ = 0;
};

}  // namespace sennit::detail::caffe
