#pragma once

// A caffemodel's blobs, by the name of their layer.

#include <algorithm>
#include <map>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include <sennit/core/tensor.hpp>
#include <sennit/io/file_contents.hpp>
#include <sennit/io/protobuf.hpp>
#include <sennit/io/prototxt.hpp>
#include <sennit/io/values.hpp>

namespace sennit::detail::caffe {

// The numbers of the fields that Sennit reads, with their names in caffe.proto.

struct NetField {
  enum : int { layers = 2, layer = 100 };  // `layers` is the old format
};
struct LayerField {
  enum : int { name = 1, blobs = 7 };
};
struct OldLayerField {
  enum : int { name = 4, blobs = 6 };
};
struct BlobField {
  enum : int { num = 1, channels = 2, height = 3, width = 4, data = 5, shape = 7, double_data = 8 };
};

/// One layer's blobs, as encoded protobuf messages.
using LayerBlobs = std::vector<std::string_view>;

/// A caffemodel, whose blobs are not yet decoded.
struct Blobs {
  FileContents& file;
  /// For each name, the layers of that name which have blobs, in the file's order. The names are
  /// copies, so that looking one up does not bring the file's pages back into memory.
  std::unordered_map<std::string, std::vector<LayerBlobs>> layers{};
};

inline Blobs index_blobs(FileContents& file) {
  Blobs all{file};
  for (ProtoReader net{file.text()}; net.next();) {
    const bool is_old = net.number() == NetField::layers;
    if (net.number() != NetField::layer && !is_old) continue;
    const int name_field = is_old ? int{OldLayerField::name} : LayerField::name;
    const int blobs_field = is_old ? int{OldLayerField::blobs} : LayerField::blobs;
    std::string_view name;
    LayerBlobs blobs;
    for (ProtoReader field{net.bytes()}; field.next();) {
      if (field.number() == name_field) name = field.bytes();
      if (field.number() == blobs_field) blobs.push_back(field.bytes());
    }
    if (!blobs.empty()) all.layers[std::string{name}].push_back(std::move(blobs));
  }
  if (all.layers.empty()) fail({"the file has no weights, so it is no caffemodel."});
  return all;
}

/// Returns a blob whose first `float_count` values are left to the caller, and whose others are
/// `doubles`.
inline Tensor blob_ending_in(const std::vector<double>& doubles, std::size_t float_count,
                             const Shape& shape) {
  if (std::cmp_not_equal(size_of(shape), float_count + doubles.size()))
    fail({"a blob has ", float_count + doubles.size(), " values, but the shape ", {shape}, "."});
  Tensor tensor = unfilled_tensor(DataType::float32, shape);
  const std::span<float> rounded = tensor.values().subspan(float_count);
  for (std::size_t i = 0; i < doubles.size(); ++i) {
    if (!fits<float>(doubles[i]))
      fail(ErrorCode::unsupported, {"a weight is beyond the range of float32."});
    rounded[i] = static_cast<float>(doubles[i]);
  }
  return tensor;
}

/// Decodes a BlobProto that lies in `file`. A blob in the old format has four extents, whatever it
/// holds.
inline Tensor read_blob(std::string_view message, FileContents& file) {
  Shape shape;
  Shape old_shape(4, 1);
  bool is_old = false;
  JoinedParts floats;
  std::vector<double> doubles;
  for (ProtoReader field{message}; field.next();) {
    switch (field.number()) {
      case BlobField::num:
      case BlobField::channels:
      case BlobField::height:
      case BlobField::width:
        old_shape[to_size(field.number() - BlobField::num)] = field.integer();
        is_old = true;
        break;
      case BlobField::data: floats.append(field.fixed_values(sizeof(float))); break;
      case BlobField::double_data: field.append_to(doubles); break;
      case BlobField::shape:
        for (ProtoReader extents{field.bytes()}; extents.next();) extents.append_to(shape);
        break;
      default: break;
    }
  }
  const ByteRange stored = floats.locate(file);
  Tensor tensor = blob_ending_in(doubles, stored.size / sizeof(float), is_old ? old_shape : shape);
  stored.copy_to(tensor.bytes().data());
  return tensor;
}

/// Decodes a BlobProto that is written out in a prototxt.
inline Tensor read_written_blob(const TextField& blob) {
  Shape shape;
  bool is_old = false;
  for (const char* name : {"num", "channels", "height", "width"}) {
    is_old = is_old || blob.find(name) != nullptr;
    shape.push_back(blob.get<int64_t>(name, 1));
  }
  if (!is_old) shape = blob.message("shape").list<int64_t>("dim");
  const std::vector<float> floats = blob.list<float>("data");
  Tensor tensor = blob_ending_in(blob.list<double>("double_data"), floats.size(), shape);
  std::ranges::copy(floats, tensor.values().begin());
  return tensor;
}

/// Matches a network's layers with a caffemodel's by name. Where layers share a name, those that
/// take weights get the stored ones in order, as Caffe saved them.
class BlobMatcher {
 public:
  explicit BlobMatcher(const Blobs& stored) : stored_(stored) {}

  /// Counts one of the network's layers. All must be counted before any is matched.
  void count_layer(const std::string& name) { ++names_[name].layers; }

  /// The blobs for the next layer of this name, or none if the caffemodel has no more.
  [[nodiscard]] LayerBlobs next(const std::string& name) const {
    const auto found = stored_.layers.find(name);
    if (found == stored_.layers.end()) return {};
    if (!is_shared(name)) return found->second.back();  // Caffe loads each over the one before
    const std::size_t index = names_.at(name).matched;
    return index < found->second.size() ? found->second[index] : LayerBlobs{};
  }

  /// Decodes one of the blobs that `next` gave.
  [[nodiscard]] Tensor read(std::string_view blob) const { return read_blob(blob, stored_.file); }

  /// Notes that a layer took the blobs that `next` gave.
  void take(const std::string& name) { ++names_.at(name).matched; }

  [[nodiscard]] bool is_shared(const std::string& name) const { return names_.at(name).layers > 1; }

  /// Refuses a shared name that has weights left over, since their order then proves nothing.
  void require_unambiguous() const {
    for (const auto& [name, count] : names_) {
      const auto found = stored_.layers.find(name);
      if (count.layers == 1 || count.matched == 0 || count.matched == found->second.size())
        continue;
      fail({"the weights have ", found->second.size(), " layers named \"", name, "\", but ",
            count.matched, " of the network's layers of that name take weights; give each layer ",
            "a name of its own in both files."});
    }
  }

 private:
  struct Count {
    std::size_t layers = 0;
    std::size_t matched = 0;
  };

  const Blobs& stored_;
  std::map<std::string, Count> names_;
};

}  // namespace sennit::detail::caffe
