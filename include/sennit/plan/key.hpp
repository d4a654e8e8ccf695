#pragma once

#include <cstddef>
#include <ranges>
#include <string>
#include <type_traits>

namespace sennit::detail {

/// The exact identity of something that is to be looked up. It is the bytes of its parts and no
/// hash of them, so two different things never have one key.
class Key {
 public:
  /// Appends numbers, enumerators or addresses, and contiguous lists of those.
  template <class... Parts>
  Key& add(const Parts&... parts) {
    (add_one(parts), ...);
    return *this;
  }

  [[nodiscard]] const std::string& bytes() const { return bytes_; }

 private:
  template <class Part>
  void add_one(const Part& part) {
    if constexpr (std::is_scalar_v<Part>) {
      append(&part, sizeof(part));  // NOLINT(bugprone-sizeof-expression): an address may be a part
    } else {
      static_assert(std::is_scalar_v<std::remove_cvref_t<decltype(*std::data(part))>>);
      add_one(std::size(part));
      append(std::data(part), std::size(part) * sizeof(*std::data(part)));
    }
  }

  [[gnu::noinline]] void append(const void* data, std::size_t count) {
    if (count > 0) bytes_.append(static_cast<const char*>(data), count);
  }

  std::string bytes_;
};

}  // namespace sennit::detail
