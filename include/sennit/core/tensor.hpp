#pragma once

// Tensors whose type is known only at run time, as a model's are.

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <memory>
#include <ranges>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include <sennit/core/array.hpp>
#include <sennit/core/data_type.hpp>
#include <sennit/core/error.hpp>
#include <sennit/core/sizes.hpp>
#include <sennit/core/tensor_storage.hpp>

namespace sennit {

/// An extent for each axis. A scalar has none.
using Shape = std::vector<std::int64_t>;

struct TensorType {
  DataType type = DataType::float32;
  Shape shape{};

  bool operator==(const TensorType&) const = default;
};

class Tensor;

namespace detail {

inline constexpr std::size_t max_rank = 16;
inline constexpr int64_t max_tensor_bytes = int64_t{1} << 33;

inline int64_t size_of(std::span<const int64_t> shape) {
  return count_values({"Tensor", "a tensor"}, shape);
}

/// Returns a tensor's size in bytes. Refuses one that is past the limits, before anything is
/// allocated for it.
inline int64_t tensor_bytes(DataType type, std::span<const int64_t> shape) {
  const int64_t bytes = size_of(shape) * value_bytes(type);
  if (bytes > max_tensor_bytes)
    fail(ErrorCode::limit_exceeded,
         {"a tensor of shape ", shape, " takes ", bytes, " bytes, but the limit is 8 GiB."});
  return bytes;
}

inline void require_rank_limit(std::size_t rank) {
  if (rank > max_rank)
    fail(ErrorCode::limit_exceeded,
         {"a tensor has ", rank, " axes, but the limit is ", max_rank, "."});
}

template <TensorValue T>
void require_type(DataType type) {
  if (type != type_of<T>)
    fail({"Tensor: it holds ", to_string(type), ", but is read as ", to_string(type_of<T>), "."});
}

/// Copies bytes in bulk. GCC 12's `std::ranges::copy` would copy them one by one.
inline void copy_bytes(std::span<const std::byte> from, std::byte* to) {
  std::copy_n(from.data(), from.size(), to);
}

template <class Values>
concept TensorValues =
    std::ranges::contiguous_range<Values> && TensorValue<std::ranges::range_value_t<Values>>;

/// Holds for what a forwarding reference deduces from a temporary that owns memory on the heap.
template <class T>
concept OwningTemporary = !std::is_reference_v<T> && !std::is_trivially_destructible_v<T>;

/// Makes a tensor whose values are unspecified, for a reader of weights that will write them all.
inline Tensor unfilled_tensor(DataType type, std::span<const int64_t> shape);

}  // namespace detail

/// A tensor that owns its values, in row-major order, with a type and a rank known at run time.
class Tensor {
 public:
  /// Makes an empty tensor of shape [0].
  Tensor() : shape_{0} {}

  /// Makes a tensor of zeros.
  Tensor(DataType type, std::span<const std::int64_t> shape) { reset(type, shape); }

  /// Makes a tensor that holds a copy of `values`.
  template <detail::TensorValues Values>
  Tensor(const Values& values, const Shape& shape)
      : Tensor(detail::type_of<std::ranges::range_value_t<Values>>, shape) {
    detail::require_size({"Tensor", "the tensor"}, std::ranges::size(values), shape, "shape");
    detail::copy_bytes(std::as_bytes(std::span{values}), bytes_.data());
  }

  template <TensorValue T>
  explicit Tensor(const Array<T>& array) : Tensor(array, array.shape()) {}

  template <TensorValue T>
  [[nodiscard]] static Tensor scalar(T value) {
    return {std::array{value}, {}};
  }

  /// Changes the tensor's type and shape, and reuses its memory if that is large enough. Its values
  /// are then unspecified.
  void reset(DataType type, std::span<const std::int64_t> shape) {
    detail::require_rank_limit(shape.size());
    bytes_.resize(detail::to_size(detail::tensor_bytes(type, shape)));
    type_ = type;
    if (shape.data() != shape_.data()) shape_.assign(shape.begin(), shape.end());
  }

  [[nodiscard]] DataType type() const { return type_; }
  [[nodiscard]] const Shape& shape() const { return shape_; }
  [[nodiscard]] std::int64_t size() const {
    return std::ssize(bytes_) / detail::value_bytes(type_);
  }

  /// Returns the values. Throws unless `T` is the tensor's type.
  template <TensorValue T = float>
  [[nodiscard]] std::span<T> values() & {
    detail::require_type<T>(type_);
    return {reinterpret_cast<T*>(bytes_.data()), detail::to_size(size())};
  }
  template <TensorValue T = float>
  [[nodiscard]] std::span<const T> values() const& {
    detail::require_type<T>(type_);
    return {reinterpret_cast<const T*>(bytes_.data()), detail::to_size(size())};
  }
  /// Returns a copy of a temporary tensor's values, since the tensor would not last through a loop
  /// over them. Keep the result in `auto` or a vector: a span of it would dangle.
  template <TensorValue T = float>
  [[nodiscard]] std::vector<T> values() && {
    const std::span<T> all = values<T>();
    return {all.begin(), all.end()};
  }

  [[nodiscard]] std::span<std::byte> bytes() { return {bytes_.data(), bytes_.size()}; }
  [[nodiscard]] std::span<const std::byte> bytes() const { return {bytes_.data(), bytes_.size()}; }

  /// True if both tensors have the same type, shape and bits.
  bool operator==(const Tensor&) const = default;

 private:
  friend Tensor detail::unfilled_tensor(DataType type, std::span<const std::int64_t> shape);

  DataType type_ = DataType::float32;
  Shape shape_;
  detail::TensorStorage bytes_;
};

inline Tensor detail::unfilled_tensor(DataType type, std::span<const int64_t> shape) {
  require_rank_limit(shape.size());
  Tensor tensor;
  tensor.bytes_ = TensorStorage::for_weights(to_size(tensor_bytes(type, shape)));
  tensor.type_ = type;
  tensor.shape_.assign(shape.begin(), shape.end());
  return tensor;
}

/// Refers to row-major values in someone else's memory, and may have a name. Making one from
/// variables allocates nothing, and they must outlive it. It takes over a temporary `Tensor`,
/// `Array`, `std::vector` or `std::string`, which would not outlive it.
class TensorRef {
 public:
  TensorRef() = default;
  TensorRef(const Tensor& tensor) : TensorRef(tensor.type(), tensor.shape(), tensor.bytes()) {}

  template <TensorValue T>
  TensorRef(const Array<T>& array) : TensorRef(array, array.shape()) {}

  template <detail::TensorValues Values, class Extents = std::initializer_list<std::int64_t>>
    requires std::convertible_to<const Extents&, std::span<const std::int64_t>>
  TensorRef(const Values& values, const Extents& shape)
      : TensorRef(detail::type_of<std::ranges::range_value_t<Values>>, shape,
                  std::as_bytes(std::span{values})) {}

  TensorRef(Tensor&& tensor) : TensorRef(std::as_const(tensor)) {
    auto owner = std::make_shared<const Tensor>(std::move(tensor));
    bytes_ = owner->bytes();
    owner_ = std::move(owner);
  }

  /// A constant temporary cannot be taken over, so it is copied.
  TensorRef(const Tensor&& tensor) : TensorRef(Tensor{tensor}) {}
  template <TensorValue T>
  TensorRef(const Array<T>&& array) : TensorRef(Array<T>{array}) {}

  template <TensorValue T>
  TensorRef(Array<T>&& array) : TensorRef(std::as_const(array)) {
    take_over(std::move(array));
  }

  template <detail::TensorValues Values, class Extents = std::initializer_list<std::int64_t>>
    requires detail::OwningTemporary<Values> &&
             std::convertible_to<const Extents&, std::span<const std::int64_t>>
  TensorRef(Values&& values, const Extents& shape) : TensorRef(std::as_const(values), shape) {
    take_over(std::forward<Values>(values));
  }

  TensorRef(DataType type, std::span<const std::int64_t> shape, std::span<const std::byte> bytes)
      : type_(type), rank_(shape.size()), bytes_(bytes) {
    detail::require_rank_limit(rank_);
    detail::require_size({"TensorRef", "the tensor"},
                         bytes.size() / detail::to_size(detail::value_bytes(type)), shape, "shape");
    std::ranges::copy(shape, shape_.begin());
  }

  /// Names `tensor`, so that it goes to the model's input called `name` wherever it stands in the
  /// list of inputs.
  TensorRef(std::string_view name, TensorRef tensor) : TensorRef(std::move(tensor)) {
    name_ = name;
    own_name_.clear();
  }

  template <class Name>
    requires std::same_as<std::remove_const_t<Name>, std::string>
  TensorRef(Name&& name, TensorRef tensor) : TensorRef(std::string_view{}, std::move(tensor)) {
    own_name_ = std::forward<Name>(name);
  }

  [[nodiscard]] std::string_view name() const { return own_name_.empty() ? name_ : own_name_; }
  [[nodiscard]] DataType type() const { return type_; }
  [[nodiscard]] std::span<const std::int64_t> shape() const {
    return std::span{shape_}.first(rank_);
  }
  [[nodiscard]] std::span<const std::byte> bytes() const { return bytes_; }

  /// Returns the values. Throws unless `T` is the tensor's type.
  template <TensorValue T = float>
  [[nodiscard]] std::span<const T> values() const {
    detail::require_type<T>(type_);
    return {reinterpret_cast<const T*>(bytes_.data()), bytes_.size() / sizeof(T)};
  }

 private:
  template <class Values>
  void take_over(Values values) {
    auto owner = std::make_shared<const Values>(std::move(values));
    bytes_ = std::as_bytes(std::span{*owner});
    owner_ = std::move(owner);
  }

  std::shared_ptr<const void> owner_;  ///< Null unless the values were a temporary's.
  std::string own_name_;               ///< Empty unless the name was a temporary.
  std::string_view name_;
  DataType type_ = DataType::float32;
  std::size_t rank_ = 1;
  std::array<std::int64_t, detail::max_rank> shape_{};
  std::span<const std::byte> bytes_;
};

}  // namespace sennit
