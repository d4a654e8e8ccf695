#pragma once

// Joins an uploaded ONNX model with the files that hold its weights. It happens in memory, so the
// names of those files are only compared, and never used as paths.

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

#include <sennit/formats/onnx_external.hpp>

namespace partitioning {

/// The bytes of each file that came with a model, by the file's name.
using DataFiles = std::map<std::string, std::string_view>;

class WeightsJoiner {
 public:
  /// The joined weights may take `most_bytes`. Tensors can share a range of a file, so they can be
  /// larger than the files.
  WeightsJoiner(const DataFiles& files, std::size_t most_bytes)
      : files_(files), room_(most_bytes) {}

  /// Returns the model with all of its weights inside it.
  std::string join(std::string_view model) { return rewrite(model, Message::model, 0); }

 private:
  enum class Message { model, function, graph, node, attribute, sparse_tensor, tensor };

  static constexpr int most_depth = 200;

  /// Returns the kind of message in a field, if that message can hold a tensor.
  static std::optional<Message> message_in(Message parent, int number) {
    using namespace sennit::detail::onnx;
    struct Nesting {
      Message parent;
      int number;
      Message child;
    };
    static constexpr Nesting nestings[] = {
        {Message::model, ModelField::graph, Message::graph},
        {Message::model, ModelField::functions, Message::function},
        {Message::function, FunctionField::node, Message::node},
        {Message::function, FunctionField::attribute_proto, Message::attribute},
        {Message::graph, GraphField::node, Message::node},
        {Message::graph, GraphField::initializer, Message::tensor},
        {Message::graph, GraphField::sparse_initializer, Message::sparse_tensor},
        {Message::node, NodeField::attribute, Message::attribute},
        {Message::attribute, AttributeField::t, Message::tensor},
        {Message::attribute, AttributeField::g, Message::graph},
        {Message::attribute, AttributeField::sparse_tensor, Message::sparse_tensor},
        {Message::sparse_tensor, SparseTensorField::values, Message::tensor},
        {Message::sparse_tensor, SparseTensorField::indices, Message::tensor}};
    for (const Nesting& nesting : nestings) {
      if (nesting.parent == parent && nesting.number == number) return nesting.child;
    }
    return std::nullopt;
  }

  static void append_varint(std::string& bytes, std::size_t value) {
    for (; value >= 0x80; value >>= 7U) bytes += static_cast<char>((value & 0x7fU) | 0x80U);
    bytes += static_cast<char>(value);
  }

  std::string rewrite(std::string_view message, Message kind, int depth) {
    if (kind == Message::tensor) return with_values(message);
    if (depth > most_depth) throw std::runtime_error("the model's graphs are nested too deeply.");
    std::string result;
    std::size_t copied = 0;
    for (sennit::detail::ProtoReader field{message}; field.next();) {
      const std::optional<Message> child = message_in(kind, field.number());
      if (!child) continue;
      const auto start = static_cast<std::size_t>(field.bytes().data() - message.data());
      // The field's length lies before its bytes. Only a varint's last byte is below 0x80, so the
      // length starts after the last such byte of the tag.
      std::size_t length_at = start - 1;
      while (static_cast<unsigned char>(message[length_at - 1]) >= 0x80) --length_at;
      const std::string inner = rewrite(field.bytes(), *child, depth + 1);
      result += message.substr(copied, length_at - copied);
      append_varint(result, inner.size());
      result += inner;
      copied = start + field.bytes().size();
    }
    result += message.substr(copied);
    return result;
  }

  std::string with_values(std::string_view tensor) {
    using namespace sennit::detail::onnx;
    ExternalData data;
    bool is_external = false;
    for (sennit::detail::ProtoReader field{tensor}; field.next();) {
      if (field.number() == TensorField::external_data) data.set(field.bytes());
      if (field.number() == TensorField::data_location)
        is_external = field.integer() == external_location;
    }
    std::string result{tensor};
    if (!is_external) return result;
    // In protobuf the last of two equal fields counts, so these replace the tensor's own.
    constexpr std::size_t has_length = 2;
    const std::string_view values = find(data);
    append_varint(result, std::size_t{TensorField::data_location} << 3U);
    append_varint(result, 0);
    append_varint(result, std::size_t{TensorField::raw_data} << 3U | has_length);
    append_varint(result, values.size());
    result += values;
    return result;
  }

  std::string_view find(const sennit::detail::onnx::ExternalData& data) {
    // A browser gives a file's name without its folder.
    const std::string name = data.location.substr(data.location.rfind('/') + 1);
    const auto file = files_.find(name);
    if (file == files_.end())
      throw std::runtime_error("its weights are in the file \"" + name +
                               "\"; upload that together with the model.");
    if (locations_.try_emplace(name, data.location).first->second != data.location)
      throw std::runtime_error("it has weights in two files that are named \"" + name + "\".");
    const std::int64_t size = std::ssize(file->second);
    const bool starts_inside = data.offset >= 0 && data.offset <= size;
    const std::int64_t length = starts_inside ? data.length.value_or(size - data.offset) : -1;
    if (length < 0 || length > size - data.offset)
      throw std::runtime_error("a tensor lies outside the " + std::to_string(size) +
                               " bytes of \"" + name +
                               "\", which is cut off or belongs to another model.");
    const auto count = static_cast<std::size_t>(length);
    if (count > room_) throw std::runtime_error("its weights are over the limit for an upload.");
    room_ -= count;
    return file->second.substr(static_cast<std::size_t>(data.offset), count);
  }

  const DataFiles& files_;
  std::size_t room_;
  std::map<std::string, std::string> locations_;  ///< What the model calls each file that it uses.
};

}  // namespace partitioning
