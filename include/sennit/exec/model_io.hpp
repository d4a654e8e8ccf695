#pragma once

#include <concepts>
#include <cstddef>
#include <initializer_list>
#include <memory>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include <sennit/core/access.hpp>
#include <sennit/graph/graph.hpp>

namespace sennit {

/// A run's inputs: a list in braces, or a span. It refers to them.
class Inputs {
 public:
  Inputs(std::initializer_list<TensorRef> list) : data_(list) {}
  template <std::convertible_to<std::span<const TensorRef>> List>
  Inputs(const List& list) : data_(list) {}

 private:
  friend detail::Access;

  std::span<const TensorRef> data_;
};

/// A run's outputs, by position or by name.
class Outputs {
 public:
  [[nodiscard]] std::size_t size() const { return data_.tensors.size(); }
  [[nodiscard]] auto begin() const { return data_.tensors.begin(); }
  [[nodiscard]] auto end() const { return data_.tensors.end(); }

  template <std::integral Index>
  const Tensor& operator[](Index index) const& {
    if (std::cmp_less(index, 0) || std::cmp_greater_equal(index, size()))
      detail::fail({"Outputs: the index is ", index, ", but there are ", size(), "."});
    return data_.tensors[static_cast<std::size_t>(index)];
  }

  const Tensor& operator[](std::string_view name) const& {
    const Tensor* found = nullptr;
    std::size_t count = 0;
    for (std::size_t i = 0; i < size(); ++i) {
      if ((*data_.ports)[i].name != name) continue;
      found = &data_.tensors[i];
      ++count;
    }
    if (found == nullptr) detail::fail({"Outputs: there is none named \"", name, "\"."});
    if (count > 1)
      detail::fail({"Outputs: ", count, " are named \"", name, "\"; take one by its number."});
    return *found;
  }

  /// Moves one out, so that it outlives a temporary.
  template <class Key>
  Tensor operator[](const Key& key) && {
    return std::move(const_cast<Tensor&>(std::as_const(*this)[key]));
  }

 private:
  friend detail::Access;

  struct Data {
    std::vector<Tensor> tensors;
    std::shared_ptr<const std::vector<Port>> ports;
  } data_;
};

}  // namespace sennit
