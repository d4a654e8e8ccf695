#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include <sennit/core/tensor.hpp>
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
    if (type == DataType::float32 && dict_.dtype(name) == dtype_of<float>()) {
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
  static Tensor converted(const TensorDict& dict, const std::string& name, DataType type) {
    if (type == DataType::float32) return Tensor{dict.get<float>(name)};
    if (type == DataType::int32) return Tensor{dict.get<std::int32_t>(name)};
    if (type == DataType::int64) return Tensor{dict.get<int64_t>(name)};
    fail(ErrorCode::unsupported, {"weights of type ", to_string(type), " are not supported."});
  }

  const TensorDict& dict_;
  const SafetensorsIndex* index_ = nullptr;
  FileContents* file_ = nullptr;  ///< Null for a dictionary in memory, as `index_` is.
};

}  // namespace sennit::detail::relay
