#pragma once

// Reads ONNX's TensorProto.

#include <array>
#include <cmath>
#include <cstring>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <sennit/core/half.hpp>
#include <sennit/core/naming.hpp>
#include <sennit/formats/onnx_external.hpp>
#include <sennit/formats/onnx_fields.hpp>
#include <sennit/graph/graph.hpp>
#include <sennit/io/file_contents.hpp>
#include <sennit/io/protobuf.hpp>
#include <sennit/io/values.hpp>

namespace sennit::detail::onnx {

enum TypeCode : int64_t {
  float32 = onnx_code(DataType::float32),
  boolean = onnx_code(DataType::boolean),
  float16 = 10,
  float64 = 11,
  bfloat16 = 16
};

inline std::string type_name(int64_t code) {
  constexpr std::array names{"undefined",  "float32", "uint8",  "int8",   "uint16",
                             "int16",      "int32",   "int64",  "string", "bool",
                             "float16",    "float64", "uint32", "uint64", "complex64",
                             "complex128", "bfloat16"};
  return code >= 0 && code < std::ssize(names) ? names[to_size(code)]
                                               : "number " + std::to_string(code);
}

/// Whether the type is a floating-point one that a graph holds as float32.
inline bool is_other_float(int64_t code) {
  return code == float16 || code == float64 || code == bfloat16;
}

/// Returns the graph's type for ONNX's type `code`, if there is one. With `as_weights`, the other
/// float types count as float32.
inline std::optional<DataType> data_type(int64_t code, bool as_weights) {
  if (as_weights && is_other_float(code)) return DataType::float32;
  return type_from_onnx(code);
}

struct TensorHeader {
  std::string_view message;
  std::string_view name{};
  int64_t code = 0;

  explicit TensorHeader(std::string_view bytes) : message(bytes) {
    for (ProtoReader field{message}; field.next();) {
      if (field.number() == TensorField::data_type) code = field.integer();
      if (field.number() == TensorField::name) name = field.bytes();
    }
  }
};

inline float to_float32(double value) {
  if (!fits<float>(value))
    fail(ErrorCode::unsupported, {"a float64 value is beyond the range of float32."});
  return static_cast<float>(value);
}

/// Whether any of `floats` differs from its double.
inline bool are_rounded(std::span<const double> doubles, std::span<const float> floats) {
  for (std::size_t i = 0; i < doubles.size(); ++i) {
    if (doubles[i] != static_cast<double>(floats[i]) && !std::isnan(doubles[i])) return true;
  }
  return false;
}

/// Returns the bytes that a file takes for one value of the type `code`, which has a `data_type`.
inline int64_t stored_width(int64_t code) {
  if (code == float64) return 8;
  if (code == float16 || code == bfloat16) return 2;
  return value_bytes(data_type(code, false).value());
}

/// Reads 16-bit floats into the second half of `tensor`, and widens them from the front, so that
/// each is read before its place is written.
template <class Half>
void read_halves(const ByteRange& stored, Tensor& tensor) {
  std::byte* next = tensor.bytes().data() + stored.size;
  stored.copy_to(next);
  for (float& value : tensor.values()) {
    std::uint16_t bits = 0;
    std::memcpy(&bits, next, sizeof bits);
    next += sizeof bits;
    value = Half::from_bits(bits);
  }
}

/// A tensor as a graph holds it. Floats of all types have become float32.
struct DecodedTensor {
  Tensor tensor;
  std::vector<double> doubles{};  ///< The file's values, if float32 rounds any of them.
  /// Where the tensor can be read again. Null unless it is large and came from a path.
  std::shared_ptr<const StoredTensor> stored{};
};

/// A tensor's values as the file has them. `bytes` has the size that `code` and `shape` call for.
struct EncodedTensor {
  int64_t code;
  Shape shape;
  ByteRange bytes;

  [[nodiscard]] DecodedTensor decode() const {
    DecodedTensor result{unfilled_tensor(data_type(code, true).value(), shape)};
    Tensor& tensor = result.tensor;
    if (code == float16) {
      read_halves<f16>(bytes, tensor);
    } else if (code == bfloat16) {
      read_halves<bf16>(bytes, tensor);
    } else if (code == float64) {
      const std::span<float> floats = tensor.values();
      std::vector<double> doubles(floats.size());
      bytes.copy_to(doubles.data());
      for (std::size_t i = 0; i < floats.size(); ++i) floats[i] = to_float32(doubles[i]);
      if (are_rounded(doubles, floats)) result.doubles = std::move(doubles);
    } else {
      bytes.copy_to(tensor.bytes().data());
    }
    if (code == boolean) {
      for (std::byte& byte : tensor.bytes()) byte = std::byte{byte != std::byte{}};
    }
    return result;
  }
};

/// An encoded tensor whose bytes are in an open file.
class TensorInFile final : public StoredTensor {
 public:
  explicit TensorInFile(EncodedTensor encoded) : encoded_(std::move(encoded)) {}

  [[nodiscard]] bool is_unchanged() const override { return encoded_.bytes.file->is_unchanged(); }
  [[nodiscard]] Tensor read() const override { return encoded_.decode().tensor; }

 private:
  EncodedTensor encoded_;
};

/// The fields of a TensorProto that give its shape and its values.
struct TensorFields {
  Shape shape;
  std::string_view raw;
  JoinedParts floats;
  JoinedParts doubles;
  Shape integers;  ///< These also hold booleans, and the bits of 16-bit floats.
  ExternalData external;
  bool is_external = false;
};

[[gnu::cold]] inline TensorFields read_tensor_fields(std::string_view message) {
  TensorFields fields;
  for (ProtoReader field{message}; field.next();) {
    switch (field.number()) {
      case TensorField::dims: field.append_to(fields.shape); break;
      case TensorField::segment:
        fail(ErrorCode::unsupported, {"it is a segment of a tensor, which is not supported."});
      case TensorField::float_data: fields.floats.append(field.fixed_values(sizeof(float))); break;
      case TensorField::double_data:
        fields.doubles.append(field.fixed_values(sizeof(double)));
        break;
      case TensorField::int32_data:
      case TensorField::int64_data: field.append_to(fields.integers); break;
      case TensorField::raw_data: fields.raw = field.bytes(); break;
      case TensorField::external_data: fields.external.set(field.bytes()); break;
      case TensorField::data_location:
        fields.is_external = field.integer() == external_location;
        break;
      default: break;
    }
  }
  return fields;
}

/// Reads the tensors of one model, from its own file or from those beside it.
class TensorReader {
 public:
  explicit TensorReader(FileContents& model) : model_(model), external_(model.file()) {}

  /// Reads a tensor of the model whose type has a `data_type`. Nothing is allocated for values that
  /// the file lacks.
  DecodedTensor read(const TensorHeader& header) {
    try {
      return read(header.code, read_tensor_fields(header.message));
    } catch (const Error& error) {
      fail(error.code(), {"the tensor \"", header.name, "\": ", error.what()});
    }
  }

 private:
  [[gnu::cold]] DecodedTensor read(int64_t code, const TensorFields& fields) {
    const DataType type = data_type(code, true).value();
    require_rank_limit(fields.shape.size());
    const int64_t count = tensor_bytes(type, fields.shape) / value_bytes(type);
    const int64_t width = stored_width(code);

    EncodedTensor encoded{code, fields.shape, {}};
    std::string narrowed;
    if (fields.is_external) {
      encoded.bytes = external_.locate(fields.external, count * width);
    } else if (!fields.raw.empty()) {
      encoded.bytes = model_.locate(fields.raw);
    } else if (code == float32) {
      encoded.bytes = fields.floats.locate(model_);
    } else if (code == float64) {
      encoded.bytes = fields.doubles.locate(model_);
    } else {
      for (const int64_t& integer : fields.integers)  // the low bytes come first
        narrowed.append(reinterpret_cast<const char*>(&integer), to_size(width));
      encoded.bytes = ByteRange::in_memory(narrowed);
    }
    if (encoded.bytes.size != to_size(count * width)) {
      fail({"it has ", encoded.bytes.size / to_size(width), " values, but its shape ",
            std::span{fields.shape}, " needs ", count, "."});
    }

    DecodedTensor result = encoded.decode();
    const ByteRange& bytes = encoded.bytes;
    if (bytes.file && bytes.size >= large_weights_bytes && external_.may_keep(bytes.file.get()))
      result.stored = std::make_shared<const TensorInFile>(std::move(encoded));
    return result;
  }

  FileContents& model_;
  ExternalFiles external_;
};

}  // namespace sennit::detail::onnx
