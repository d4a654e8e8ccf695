#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include <sennit/core/tensor.hpp>

namespace sennit {

/// A node's setting: a name, and a value of one of ONNX's kinds.
struct Attribute {
  using Kinds = std::variant<std::int64_t, float, std::string, std::vector<std::int64_t>,
                             std::vector<float>, std::vector<std::string>, Tensor>;

  template <std::integral Integer>
  Attribute(std::string key, Integer integer)
      : name(std::move(key)), value(static_cast<std::int64_t>(integer)) {}
  template <std::floating_point Real>
  Attribute(std::string key, Real real) : name(std::move(key)), value(static_cast<float>(real)) {}
  Attribute(std::string key, std::initializer_list<std::int64_t> integers)
      : name(std::move(key)), value(Shape{integers}) {}
  Attribute(std::string key, Kinds any) : name(std::move(key)), value(std::move(any)) {}

  std::string name;
  Kinds value;
};

class Attributes {
 public:
  Attributes() = default;
  Attributes(std::initializer_list<Attribute> list) {
    for (const Attribute& attribute : list) set(attribute);
  }

  /// Adds an attribute, or replaces the one of the same name.
  void set(Attribute attribute) {
    for (Attribute& old : list_) {
      if (old.name != attribute.name) continue;
      old = std::move(attribute);
      return;
    }
    list_.push_back(std::move(attribute));
  }

  /// Removes the attribute of this name, if there is one.
  void erase(std::string_view name) {
    if (const Attribute* found = find(name)) list_.erase(list_.begin() + (found - list_.data()));
  }

  [[nodiscard]] bool contains(std::string_view name) const { return find(name) != nullptr; }

  /// Returns an attribute's value. `T` is one of `Attribute::Kinds`. Throws if the attribute is
  /// missing or of another kind.
  template <class T>
  [[nodiscard]] const T& get(std::string_view name) const {
    const Attribute* attribute = find(name);
    if (attribute == nullptr) detail::fail({"the attribute ", name, " is missing."});
    const T* value = std::get_if<T>(&attribute->value);
    if (value == nullptr) refuse_kind(*attribute, Attribute::Kinds{std::in_place_type<T>});
    return *value;
  }

  template <class T>
  [[nodiscard]] T get(std::string_view name, T otherwise) const {
    if (contains(name)) return get<T>(name);
    return otherwise;
  }

  [[nodiscard]] auto begin() const { return list_.begin(); }
  [[nodiscard]] auto end() const { return list_.end(); }

 private:
  [[noreturn, gnu::cold]] static void refuse_kind(const Attribute& attribute,
                                                  const Attribute::Kinds& wanted) {
    // The names are in the order of `Attribute::Kinds`.
    constexpr std::array kinds{
        "an integer",      "a real",          "a text",  "a list of integers",
        "a list of reals", "a list of texts", "a tensor"};
    static_assert(kinds.size() == std::variant_size_v<Attribute::Kinds>);
    detail::fail({"the attribute ", attribute.name, " is ", kinds[attribute.value.index()],
                  ", but must be ", kinds[wanted.index()], "."});
  }

  [[nodiscard]] const Attribute* find(std::string_view name) const {
    for (const Attribute& attribute : list_) {
      if (attribute.name == name) return &attribute;
    }
    return nullptr;
  }

  std::vector<Attribute> list_;
};

}  // namespace sennit
