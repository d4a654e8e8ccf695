#pragma once

// The numbers of the fields that Sennit reads or writes, with their names in onnx.proto.

namespace sennit::detail::onnx {

struct ModelField {
  enum : int {
    ir_version = 1,
    producer_name = 2,
    producer_version = 3,
    domain = 4,
    model_version = 5,
    doc_string = 6,
    graph = 7,
    opset_import = 8,
    metadata_props = 14,
    functions = 25
  };
};

struct FunctionField {
  enum : int {
    name = 1,
    input = 4,
    output = 5,
    node = 7,
    opset_import = 9,
    domain = 10,
    attribute_proto = 11,
    overload = 13
  };
};

/// OperatorSetIdProto.
struct OpsetField {
  enum : int { domain = 1, version = 2 };
};

/// StringStringEntryProto.
struct EntryField {
  enum : int { key = 1, value = 2 };
};

struct GraphField {
  enum : int {
    node = 1,
    name = 2,
    initializer = 5,
    input = 11,
    output = 12,
    sparse_initializer = 15
  };
};

struct NodeField {
  enum : int {
    input = 1,
    output = 2,
    name = 3,
    op_type = 4,
    attribute = 5,
    domain = 7,
    overload = 8
  };
};

struct AttributeField {
  enum : int {
    name = 1,
    f = 2,
    i = 3,
    s = 4,
    t = 5,
    g = 6,
    floats = 7,
    ints = 8,
    strings = 9,
    type = 20,
    ref_attr_name = 21,
    sparse_tensor = 22
  };
};

/// The values of an attribute's field `type`.
struct AttributeType {
  enum : int {
    real = 1,
    integer = 2,
    text = 3,
    tensor = 4,
    graph = 5,
    reals = 6,
    integers = 7,
    texts = 8,
    sparse_tensor = 11
  };
};

struct ValueInfoField {
  enum : int { name = 1, type = 2 };
};

struct TypeField {
  enum : int { tensor_type = 1, sequence_type = 4, optional_type = 9 };
};

/// TypeProto.Sequence and TypeProto.Optional.
struct ContainerField {
  enum : int { elem_type = 1 };
};

struct SparseTensorField {
  enum : int { values = 1, indices = 2, dims = 3 };
};

/// TypeProto.Tensor.
struct TensorTypeField {
  enum : int { elem_type = 1, shape = 2 };
};

/// TensorShapeProto.
struct ShapeField {
  enum : int { dim = 1 };
};

/// TensorShapeProto.Dimension.
struct DimensionField {
  enum : int { dim_value = 1, dim_param = 2 };
};

struct TensorField {
  enum : int {
    dims = 1,
    data_type = 2,
    segment = 3,
    float_data = 4,
    int32_data = 5,
    int64_data = 7,
    name = 8,
    raw_data = 9,
    double_data = 10,
    uint64_data = 11,
    external_data = 13,
    data_location = 14
  };
};

/// The value of a tensor's field `data_location` for values in another file.
inline constexpr int external_location = 1;

}  // namespace sennit::detail::onnx
