#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <initializer_list>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

namespace sennit {

/// What the library throws when it refuses something, in release builds too.
///
/// The message gives the operation, the offending value and the requirement. Arguments are checked
/// before anything is written, so a call that refuses them leaves its outputs as they were. A
/// model can also meet a bad value as it runs, such as an index out of range, and then leaves its
/// outputs' values unspecified.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

namespace detail {

/// Text, a number or a shape in a message. It is formatted only once the check has failed, so a
/// check that passes costs a comparison, and little code at its call site.
class MessagePart {
 public:
  MessagePart(const char* text) : MessagePart(std::string_view{text}) {}
  MessagePart(const std::string& text) : MessagePart(std::string_view{text}) {}
  MessagePart(std::string_view text)
      : kind_(Kind::text), data_(text.data()), value_(std::ssize(text)) {}
  MessagePart(std::span<const std::int64_t> shape)
      : kind_(Kind::shape), data_(shape.data()), value_(std::ssize(shape)) {}
  template <std::integral Integer>
  MessagePart(Integer number) : kind_(Kind::number), value_(static_cast<std::int64_t>(number)) {}

  void append_to(std::string& message) const {
    if (kind_ == Kind::text) {
      message.append(static_cast<const char*>(data_), static_cast<std::size_t>(value_));
    } else if (kind_ == Kind::number) {
      append_number(message, "", value_);
    } else {
      message += "[";
      for (std::int64_t axis = 0; axis < value_; ++axis) {
        append_number(message, axis > 0 ? ", " : "", static_cast<const std::int64_t*>(data_)[axis]);
      }
      message += "]";
    }
  }

 private:
  enum class Kind { text, number, shape };

  static void append_number(std::string& message, const char* before, long long number) {
    std::array<char, 24> digits{};
    static_cast<void>(std::snprintf(digits.data(), digits.size(), "%s%lld", before, number));
    message += digits.data();
  }

  Kind kind_;
  const void* data_ = nullptr;
  std::int64_t value_;  ///< The number, or the length of `data_`.
};

[[noreturn, gnu::cold, gnu::noinline]] inline void fail(std::initializer_list<MessagePart> parts) {
  std::string message;
  for (const MessagePart& part : parts) part.append_to(message);
  throw Error(message);
}

}  // namespace detail
}  // namespace sennit
