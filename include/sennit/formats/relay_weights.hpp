#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <sennit/core/tensor.hpp>
#include <sennit/formats/relay_tokens.hpp>
#include <sennit/io/file_contents.hpp>
#include <sennit/io/safetensors.hpp>
#include <sennit/io/tensor_dict.hpp>

namespace sennit::detail::relay {

/// The tensors that the parameters of `@main` take by name: a dictionary's, or a mapped file's.
class Weights {
 public:
  explicit Weights(const TensorDict& dict) : dict_(dict) {}
  Weights(const SafetensorsIndex& index, FileContents& file)
      : dict_(index.dict), index_(&index), file_(&file) {}

  /// Returns the names and shapes of the tensors. Their values must be taken by `read`.
  [[nodiscard]] const TensorDict& listing() const { return dict_; }

  /// Returns the tensor `name`, converted to `type` as `TensorDict::get` converts.
  [[nodiscard]] Tensor read(const std::string& name, DataType type) const {
    if (file_ == nullptr) return converted(dict_, name, type);
    const ByteRange bytes = file_->locate(index_->bytes.at(name));
    if (dict_.dtype(name) == stored_name(type) && type != DataType::boolean) {
      Tensor tensor = unfilled_tensor(type, dict_.shape(name));
      bytes.copy_to(tensor.bytes().data());
      return tensor;
    }
    TensorDict one;
    DictEntry& entry = entries_of(one)[name];
    entry = {dict_.dtype(name), dict_.shape(name), std::vector<std::byte>(bytes.size)};
    bytes.copy_to(entry.bytes.data());
    return converted(one, name, type);
  }

 private:
  /// Returns the name of `type` in safetensors.
  static std::string stored_name(DataType type) {
    if (type == DataType::boolean) return "BOOL";
    return with_type(type, []<class T>(T) { return dtype_of<T>(); });
  }

  static Tensor converted(const TensorDict& dict, const std::string& name, DataType type) {
    const TensorType like{type, dict.shape(name)};
    if (dict.dtype(name) == stored_name(type))
      return tensor_of_bytes(like, entries_of(dict).at(name).bytes);
    if (type == DataType::float32) return Tensor{dict.get<float>(name)};
    if (is_float(type)) {
      Tensor tensor{type, like.shape};
      narrow_values(dict.get<double>(name).data(), tensor.size(), type, tensor.bytes().data(), 0,
                    1);
      return tensor;
    }
    const Array<int64_t> values = dict.get<int64_t>(name);
    std::optional<Tensor> tensor = integers_as({values.data(), values.size()}, like);
    if (!tensor) fail({"a value of the weights is beyond the range of ", to_string(type), "."});
    return std::move(*tensor);
  }

  const TensorDict& dict_;
  const SafetensorsIndex* index_ = nullptr;
  FileContents* file_ = nullptr;  ///< Null for a dictionary in memory, as `index_` is.
};

}  // namespace sennit::detail::relay
