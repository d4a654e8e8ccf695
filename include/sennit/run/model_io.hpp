#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <initializer_list>
#include <iterator>
#include <memory>
#include <optional>
#include <ranges>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include <sennit/graph/graph.hpp>

namespace sennit {

class Inputs;

namespace detail {

/// Returns a run's inputs as one list.
inline std::span<const TensorRef> tensors_of(const Inputs& inputs);

}  // namespace detail

/// A run's inputs: a list in braces, or a vector or a span of `TensorRef`s or of `Tensor`s.
///
/// It keeps a copy of a list in braces or of a temporary one, so it may be stored in a variable. It
/// refers to any other list, and to the tensors as a `TensorRef` does.
class Inputs {
 public:
  Inputs(std::initializer_list<TensorRef> list) { keep(list.begin(), list.size()); }

  template <class List>
    requires std::convertible_to<const List&, std::span<const TensorRef>>
  Inputs(List&& list) : data_(std::as_const(list)) {  // NOLINT(*-forwarding-reference-overload)
    if constexpr (!std::ranges::borrowed_range<List>) keep(data_.begin(), data_.size());
  }

  /// Takes a list of tensors. More than 8 tensors take one allocation, for the list of them.
  template <std::ranges::contiguous_range List>
    requires std::same_as<std::ranges::range_value_t<List>, Tensor>
  Inputs(List&& tensors) {  // NOLINT(*-forwarding-reference-overload)
    if constexpr (std::ranges::borrowed_range<List>) {
      keep(std::ranges::begin(tensors), std::ranges::size(tensors));
    } else {
      // Constant tensors cannot be taken over, so they are copied.
      std::vector<Tensor> own(std::make_move_iterator(std::ranges::begin(tensors)),
                              std::make_move_iterator(std::ranges::end(tensors)));
      keep(std::make_move_iterator(own.begin()), own.size());
    }
  }

  Inputs(const Inputs& other) { *this = other; }
  Inputs& operator=(const Inputs& other) {
    if (this == &other) return *this;
    is_kept_ = other.is_kept_;
    data_ = other.data_;
    if (is_kept_) keep(data_.begin(), data_.size());
    return *this;
  }

 private:
  friend std::span<const TensorRef> detail::tensors_of(const Inputs& inputs);

  template <class Iterator>
  void keep(Iterator first, std::size_t count) {
    if (count > few_.size()) many_.resize(count);
    TensorRef* const copies = count > few_.size() ? many_.data() : few_.data();
    std::copy_n(first, count, copies);
    data_ = {copies, count};
    is_kept_ = true;
  }

  std::span<const TensorRef> data_;
  bool is_kept_ = false;  ///< True if `data_` refers to `few_` or `many_`.
  std::array<TensorRef, 8> few_;
  std::vector<TensorRef> many_;
};

class Outputs;

namespace detail {

inline std::span<const TensorRef> tensors_of(const Inputs& inputs) { return inputs.data_; }

struct OutputData {
  std::vector<Tensor> tensors;
  std::shared_ptr<const std::vector<Port>> ports;
  /// Empty, or for each output that is no tensor, its tensors: those of a sequence, or none.
  std::vector<std::optional<std::vector<Tensor>>> lists;
};

/// Returns the tensors and ports that a run fills in.
inline OutputData& data_of(Outputs& outputs);

}  // namespace detail

/// A run's outputs, by position or by name.
class Outputs {
 public:
  [[nodiscard]] std::size_t size() const { return data_.tensors.size(); }
  [[nodiscard]] auto begin() const { return data_.tensors.begin(); }
  [[nodiscard]] auto end() const { return data_.tensors.end(); }

  template <std::integral Index>
  const Tensor& operator[](Index index) const& {
    return tensor_at(position(index));
  }
  const Tensor& operator[](std::string_view name) const& { return tensor_at(position(name)); }

  /// Returns the tensors of an output that is a sequence, by its position or its name. An optional
  /// output that is absent has none, and any other output has one.
  template <class Key>
  [[nodiscard]] std::span<const Tensor> sequence(const Key& key) const& {
    const std::size_t index = position(key);
    if (index < data_.lists.size() && data_.lists[index]) return *data_.lists[index];
    return {&data_.tensors[index], 1};
  }
  template <class Key>
  void sequence(const Key& key) && = delete;  ///< The span would outlive the tensors.

  /// Moves an output out of a temporary `Outputs`, so that the tensor outlives it.
  template <class Key>
  Tensor operator[](const Key& key) && {
    return std::move(const_cast<Tensor&>(std::as_const(*this)[key]));
  }

 private:
  friend detail::OutputData& detail::data_of(Outputs& outputs);

  template <std::integral Index>
  [[nodiscard]] std::size_t position(Index index) const {
    if (std::cmp_less(index, 0) || std::cmp_greater_equal(index, size()))
      detail::fail({"Outputs: the index is ", index, ", but there are ", size(), "."});
    return static_cast<std::size_t>(index);
  }

  [[nodiscard]] std::size_t position(std::string_view name) const {
    std::size_t found = 0;
    std::size_t count = 0;
    for (std::size_t i = 0; i < size(); ++i) {
      if ((*data_.ports)[i].name != name) continue;
      found = i;
      ++count;
    }
    if (count == 0) detail::fail({"Outputs: there is none named \"", name, "\"."});
    if (count > 1)
      detail::fail({"Outputs: ", count, " are named \"", name, "\"; take one by its number."});
    return found;
  }

  [[nodiscard]] const Tensor& tensor_at(std::size_t index) const {
    if (index < data_.lists.size() && data_.lists[index])
      detail::fail({"Outputs: \"", (*data_.ports)[index].name,
                    "\" is a sequence or is absent; read it with sequence."});
    return data_.tensors[index];
  }

  detail::OutputData data_;
};

namespace detail {

inline OutputData& data_of(Outputs& outputs) { return outputs.data_; }

}  // namespace detail

}  // namespace sennit
