#pragma once

// Views NumPy's arrays as tensors, and tensors as NumPy's arrays. Neither direction copies values.

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <sennit/core.hpp>

namespace binding {

namespace nb = nanobind;

/// An element type, and how nanobind describes it.
struct ElementType {
  sennit::DataType type;
  nb::dlpack::dtype description;
};

/// The types that NumPy has. The package ml_dtypes adds bfloat16, which crosses as uint16.
inline constexpr std::array<ElementType, 12> numpy_types{{
    {sennit::DataType::float32, nb::dtype<float>()},
    {sennit::DataType::float64, nb::dtype<double>()},
    {sennit::DataType::float16, {static_cast<std::uint8_t>(nb::dlpack::dtype_code::Float), 16, 1}},
    {sennit::DataType::boolean, nb::dtype<bool>()},
    {sennit::DataType::int8, nb::dtype<std::int8_t>()},
    {sennit::DataType::int16, nb::dtype<std::int16_t>()},
    {sennit::DataType::int32, nb::dtype<std::int32_t>()},
    {sennit::DataType::int64, nb::dtype<std::int64_t>()},
    {sennit::DataType::uint8, nb::dtype<std::uint8_t>()},
    {sennit::DataType::uint16, nb::dtype<std::uint16_t>()},
    {sennit::DataType::uint32, nb::dtype<std::uint32_t>()},
    {sennit::DataType::uint64, nb::dtype<std::uint64_t>()},
}};

inline std::string input_called(const std::string& name) { return "the input \"" + name + "\" "; }

[[noreturn]] inline void refuse_python_type(const std::string& name, nb::handle value,
                                            const std::string& requirement) {
  const std::string message = input_called(name) + "has the Python type " +
                              nb::inst_name(value).c_str() + ", but must be " + requirement;
  throw nb::type_error(message.c_str());
}

/// The inputs of one run. It keeps their arrays alive, whatever other threads do with the lists
/// that held them. Its construction, `add` and its destruction need the GIL.
class BorrowedInputs {
 public:
  /// Adds a NumPy array or scalar, and refuses any whose memory is not a plain row-major tensor.
  void add(const std::string& name, nb::handle value) {
    nb::object array = as_array(name, value);
    const nb::object dtype = array.attr("dtype");
    require_plain_memory(name, dtype, array.attr("flags"));

    Array view;
    const bool is_bfloat16 =
        !nb::try_cast(array, view, /*convert=*/false) && nb::str(dtype).equal(nb::str("bfloat16"));
    if (is_bfloat16) view = nb::cast<Array>(array.attr("view")("uint16"), /*convert=*/false);
    const auto* known = std::ranges::find(numpy_types, view.dtype(), &ElementType::description);
    if (known == numpy_types.end())
      throw sennit::Error{input_called(name) + "is " + nb::str(dtype).c_str() +
                          ", but a model takes only bools, integers and floats of up to 64 bits."};

    const std::span bytes{static_cast<const std::byte*>(view.data()), view.nbytes()};
    const sennit::DataType type = is_bfloat16 ? sennit::DataType::bfloat16 : known->type;
    // NumPy takes any byte but 0 as true, and Pillow stores 255, while C++ allows only 1.
    if (type == sennit::DataType::boolean &&
        std::ranges::any_of(bytes, [](std::byte byte) { return byte > std::byte{1}; }))
      throw sennit::Error{input_called(name) +
                          "is bool, but holds bytes other than 0 and 1; "
                          "pass array.view(numpy.uint8) != 0."};
    tensors_.emplace_back(std::string{name},
                          sennit::TensorRef{type, {view.shape_ptr(), view.ndim()}, bytes});
    arrays_.push_back(std::move(view));
  }

  [[nodiscard]] const std::vector<sennit::TensorRef>& tensors() const { return tensors_; }

 private:
  using Array = nb::ndarray<nb::ro>;

  [[nodiscard]] nb::object as_array(const std::string& name, nb::handle value) const {
    if (value.type().is(numpy_.attr("ndarray"))) return nb::borrow(value);
    if (nb::isinstance(value, numpy_.attr("ma").attr("MaskedArray")))
      refuse_python_type(name, value, "an array without a mask; pass array.filled(value).");
    if (nb::isinstance(value, numpy_.attr("ndarray")) ||
        nb::isinstance(value, numpy_.attr("generic")))
      return numpy_.attr("asarray")(value);
    refuse_python_type(name, value,
                       nb::hasattr(value, "keys")
                           ? "a NumPy array; to give inputs by name, write run(**inputs)."
                           : "a NumPy array; make one with numpy.asarray(value, dtype).");
  }

  static void require_plain_memory(const std::string& name, const nb::object& dtype,
                                   const nb::object& flags) {
    if (!nb::cast<bool>(dtype.attr("isnative")))
      throw sennit::Error{input_called(name) +
                          "is byte-swapped, but must be in this CPU's byte order; "
                          "pass array.astype(array.dtype.newbyteorder(\"=\"))."};
    if (!nb::cast<bool>(flags.attr("c_contiguous")))
      throw sennit::Error{input_called(name) +
                          "is not C-contiguous, so it cannot be read in place; "
                          "pass numpy.ascontiguousarray(array)."};
    if (!nb::cast<bool>(flags.attr("aligned")))
      throw sennit::Error{input_called(name) +
                          "is not aligned to its type, so it cannot be read in place; "
                          "pass array.copy()."};
  }

  nb::module_ numpy_ = nb::module_::import_("numpy");
  std::vector<Array> arrays_;
  std::vector<sennit::TensorRef> tensors_;
};

/// Returns a NumPy array that takes over the tensor's memory, and frees it after its last view.
inline nb::object to_array(sennit::Tensor&& given) {
  auto owned = std::make_unique<sennit::Tensor>(std::move(given));
  const nb::capsule owner{owned.get(),
                          [](void* kept) noexcept { delete static_cast<sennit::Tensor*>(kept); }};
  sennit::Tensor& tensor = *owned.release();

  const bool is_bfloat16 = tensor.type() == sennit::DataType::bfloat16;
  const auto* known = std::ranges::find(
      numpy_types, is_bfloat16 ? sennit::DataType::uint16 : tensor.type(), &ElementType::type);
  if (known == numpy_types.end())
    throw sennit::Error{sennit::ErrorCode::unsupported,
                        "NumPy has no type for " + std::string{to_string(tensor.type())} + "."};

  const std::vector<std::size_t> shape(tensor.shape().begin(), tensor.shape().end());
  nb::object array = nb::cast(nb::ndarray<nb::numpy>{
      tensor.bytes().data(), shape.size(), shape.data(), owner, nullptr, known->description});
  if (!is_bfloat16) return array;
  return array.attr("view")(nb::module_::import_("ml_dtypes").attr("bfloat16"));
}

}  // namespace binding
