#pragma once

// Reads ONNX's TensorProto.

#include <array>
#include <cstring>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <sennit/core/convert.hpp>
#include <sennit/core/naming.hpp>
#include <sennit/formats/onnx_external.hpp>
#include <sennit/formats/onnx_fields.hpp>
#include <sennit/graph/graph.hpp>
#include <sennit/io/file_contents.hpp>
#include <sennit/io/protobuf.hpp>
#include <sennit/io/values.hpp>

namespace sennit::detail::onnx {

/// Returns the name of ONNX's type `code`, for a message.
inline std::string type_name(int64_t code) {
  if (const std::optional<DataType> type = type_from_onnx(code))
    return std::string{to_string(*type)};
  constexpr std::array from_14{
      "complex64",  "complex128",     "bfloat16", "float8e4m3fn", "float8e4m3fnuz",
      "float8e5m2", "float8e5m2fnuz", "uint4",    "int4",         "float4e2m1",
      "float8e8m0", "uint2",          "int2"};
  if (code >= 14 && code < 14 + std::ssize(from_14)) return from_14[to_size(code - 14)];
  return code == 8 ? "string" : "number " + std::to_string(code);
}

struct TensorHeader {
  std::string_view message;
  std::string_view name{};
  int64_t code = 0;
  bool is_sparse;

  /// Takes a TensorProto, or a SparseTensorProto, whose values have its name and its type.
  explicit TensorHeader(std::string_view bytes, bool sparse = false)
      : message(bytes), is_sparse(sparse) {
    if (sparse) bytes = find_field(message, SparseTensorField::values).value_or("");
    for (ProtoReader field{bytes}; field.next();) {
      if (field.number() == TensorField::data_type) code = field.integer();
      if (field.number() == TensorField::name) name = field.bytes();
    }
  }
};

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

/// Reads packed integers into the end of `tensor`, and gives each a byte from the front, so that
/// each is read before its place is written.
inline void read_narrow_integers(const ByteRange& stored, NarrowInteger type, Tensor& tensor) {
  const std::span<std::byte> bytes = tensor.bytes();
  const std::byte* next = bytes.last(stored.size).data();
  stored.copy_to(bytes.last(stored.size).data());
  const int lowest = type.lowest();
  for (std::size_t i = 0; i < bytes.size();) {
    int packed = std::to_integer<int>(*next++);
    for (int bit = 0; bit < 8 && i < bytes.size(); bit += type.bits, packed >>= type.bits)
      bytes[i++] = static_cast<std::byte>(((packed - lowest) & ((1 << type.bits) - 1)) + lowest);
  }
}

struct DecodedTensor {
  Tensor tensor;
  /// Where the tensor can be read again. Null unless it is large and came from a path.
  std::shared_ptr<const StoredTensor> stored{};
};

/// A tensor's values as the file has them. `bytes` has the size that `type` and `shape` call for.
struct EncodedTensor {
  DataType type;
  Shape shape;
  bool widens;                            ///< True if 16-bit floats are to become float32.
  std::optional<NarrowInteger> narrow{};  ///< Set if the bytes are packed with narrower integers.
  ByteRange bytes{};

  [[nodiscard]] Tensor decode() const {
    Tensor tensor = unfilled_tensor(widens ? DataType::float32 : type, shape);
    if (narrow) {
      read_narrow_integers(bytes, *narrow, tensor);
    } else if (!widens) {
      bytes.copy_to(tensor.bytes().data());
    } else if (type == DataType::float16) {
      read_halves<f16>(bytes, tensor);
    } else {
      read_halves<bf16>(bytes, tensor);
    }
    if (type == DataType::boolean) {
      for (std::byte& byte : tensor.bytes()) byte = std::byte{byte != std::byte{}};
    }
    return tensor;
  }
};

/// An encoded tensor whose bytes are in an open file.
class TensorInFile final : public StoredTensor {
 public:
  explicit TensorInFile(EncodedTensor encoded) : encoded_(std::move(encoded)) {}

  [[nodiscard]] bool is_unchanged() const override { return encoded_.bytes.file->is_unchanged(); }
  [[nodiscard]] Tensor read() const override { return encoded_.decode(); }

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
      case TensorField::uint64_data:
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

  /// Reads a tensor of the model, whose type must be a `DataType` or a `NarrowInteger`. With
  /// `widen_halves`, 16-bit floats become float32. Nothing is allocated for values that the file
  /// lacks.
  DecodedTensor read(const TensorHeader& header, bool widen_halves = false) {
    try {
      if (header.is_sparse) return {read_sparse(header.message, widen_halves)};
      const std::optional<NarrowInteger> narrow = narrow_integer_from_onnx(header.code);
      const DataType type = narrow ? narrow->stored() : type_from_onnx(header.code).value();
      const TensorFields fields = read_tensor_fields(header.message);
      return read({type, fields.shape, widen_halves && is_half(type), narrow}, fields);
    } catch (const Error& error) {
      fail(error.code(), {"the tensor \"", header.name, "\": ", error.what()});
    }
  }

 private:
  /// Returns the dense tensor. The indices are places in it, or have a column for each axis.
  [[gnu::cold]] Tensor read_sparse(std::string_view message, bool widen_halves) {
    const auto part = [&, this](int number) {
      const TensorHeader header{find_field(message, number).value_or("")};
      if (!type_from_onnx(header.code)) fail({"its values or its indices are missing."});
      return read(header, widen_halves).tensor;
    };
    Shape shape;
    for (ProtoReader field{message}; field.next();) {
      if (field.number() == SparseTensorField::dims) field.append_to(shape);
    }
    const Tensor values = part(SparseTensorField::values);
    require_rank_limit(shape.size());
    // A short file could ask for any amount of memory.
    sparse_bytes_ += size_of(shape) * value_bytes(values.type());
    if (sparse_bytes_ > max_tensor_bytes)
      fail(ErrorCode::limit_exceeded,
           {"the sparse tensors take more than the limit of 8 GiB when they are dense."});
    Tensor dense{values.type(), shape};
    if (values.size() == 0) return dense;
    const Tensor indices = part(SparseTensorField::indices);
    const Shape extents = indices.shape().size() == 1 ? Shape{dense.size()} : shape;
    if (indices.type() != DataType::int64 || indices.size() != values.size() * std::ssize(extents))
      fail({"its indices must be int64, with one index or one row for each of its ", values.size(),
            " values."});
    const int64_t* index = indices.values<int64_t>().data();
    const auto width = to_size(value_bytes(values.type()));
    for (std::size_t i = 0; i < to_size(values.size()); ++i) {
      int64_t place = 0;
      for (const int64_t extent : extents) {
        if (*index < 0 || *index >= extent)
          fail({"value ", i, " has the index ", *index, ", but that must be below ", extent, "."});
        place = place * extent + *index++;
      }
      copy_bytes(values.bytes().subspan(i * width, width), &dense.bytes()[to_size(place) * width]);
    }
    return dense;
  }

  [[gnu::cold]] DecodedTensor read(EncodedTensor encoded, const TensorFields& fields) {
    const DataType type = encoded.type;
    require_rank_limit(fields.shape.size());
    const int64_t count = tensor_bytes(type, fields.shape) / value_bytes(type);
    const int64_t width = value_bytes(type);

    const int64_t bits = encoded.narrow ? encoded.narrow->bits : 8 * width;
    const int64_t size = ceil_div(count * bits, 8);
    std::string narrowed;
    if (fields.is_external) {
      encoded.bytes = external_.locate(fields.external, size);
    } else if (!fields.raw.empty()) {
      encoded.bytes = model_.locate(fields.raw);
    } else if (type == DataType::float32) {
      encoded.bytes = fields.floats.locate(model_);
    } else if (type == DataType::float64) {
      encoded.bytes = fields.doubles.locate(model_);
    } else {
      for (const int64_t& integer : fields.integers)  // the low bytes come first
        narrowed.append(reinterpret_cast<const char*>(&integer), to_size(width));
      encoded.bytes = ByteRange::in_memory(narrowed);
    }
    if (const auto given = static_cast<int64_t>(encoded.bytes.size); given != size) {
      fail({"it has ", given * 8 / bits, " values, but its shape ", std::span{fields.shape},
            " needs ", count, "."});
    }

    DecodedTensor result{encoded.decode()};
    const ByteRange& bytes = encoded.bytes;
    if (bytes.file && bytes.size >= large_weights_bytes && external_.may_keep(bytes.file.get()))
      result.stored = std::make_shared<const TensorInFile>(std::move(encoded));
    return result;
  }

  FileContents& model_;
  ExternalFiles external_;
  int64_t sparse_bytes_ = 0;
};

}  // namespace sennit::detail::onnx
