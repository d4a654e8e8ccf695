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

/// The kind of an `Error`, for a caller that handles some kinds itself. Later releases may add
/// more.
enum class ErrorCode {
  invalid_argument,  ///< A value, a shape or a call's order is wrong.
  unsupported,       ///< A model or a file is valid, but needs something that the library lacks.
  malformed_file,    ///< A file's contents are damaged, cut off, or of another format.
  io,                ///< The system could not read or write a file, or the file has changed.
  limit_exceeded,    ///< The input is past one of the limits in docs/limits.md.
  out_of_memory,     ///< The host or the GPU has too little memory, or no room for more threads.
  device,            ///< A GPU is missing or too old, or its driver or a kernel has failed.
  network,           ///< Another process cannot be reached, has failed, or has stopped this one.
  stopped,           ///< The caller has set the context's stop flag.
};

/// Returns the enumerator's own name, such as "malformed_file".
[[nodiscard]] constexpr std::string_view to_string(ErrorCode code) {
  switch (code) {
    case ErrorCode::invalid_argument: return "invalid_argument";
    case ErrorCode::unsupported: return "unsupported";
    case ErrorCode::malformed_file: return "malformed_file";
    case ErrorCode::io: return "io";
    case ErrorCode::limit_exceeded: return "limit_exceeded";
    case ErrorCode::out_of_memory: return "out_of_memory";
    case ErrorCode::device: return "device";
    case ErrorCode::network: return "network";
    case ErrorCode::stopped: return "stopped";
  }
  return "unknown";
}

/// What the library throws when it refuses something, in release builds too.
///
/// The message gives the operation, the offending value and the requirement. Arguments are checked
/// before anything is written, so a call that refuses them leaves its outputs as they were. A
/// model can also meet a bad value as it runs, such as an index out of range, and then leaves its
/// outputs' values unspecified.
class Error : public std::runtime_error {
 public:
  /// An error that is made from a message alone has the code `invalid_argument`.
  using std::runtime_error::runtime_error;
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}

  [[nodiscard]] ErrorCode code() const noexcept { return code_; }

 private:
  ErrorCode code_ = ErrorCode::invalid_argument;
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
  /// Takes any other object that can append its own text to a message.
  template <class T>
    requires requires(const T& object, std::string& message) { object.describe_to(message); }
  MessagePart(const T& object) : kind_(Kind::object), data_(&object) {
    describe_ = [](const void* data, std::string& message) {
      static_cast<const T*>(data)->describe_to(message);
    };
  }

  void append_to(std::string& message) const {
    if (kind_ == Kind::object) {
      describe_(data_, message);
    } else if (kind_ == Kind::text) {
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
  enum class Kind { text, number, shape, object };

  static void append_number(std::string& message, const char* before, long long number) {
    std::array<char, 24> digits{};
    static_cast<void>(std::snprintf(digits.data(), digits.size(), "%s%lld", before, number));
    message += digits.data();
  }

  Kind kind_;
  const void* data_ = nullptr;
  union {
    std::int64_t value_ = 0;  ///< The number, or the length of `data_`.
    void (*describe_)(const void* data, std::string& message);
  };
};

/// Throws an `Error` whose message is the parts joined.
[[noreturn, gnu::cold, gnu::noinline]] inline void fail(ErrorCode code,
                                                        std::initializer_list<MessagePart> parts) {
  std::string message;
  for (const MessagePart& part : parts) part.append_to(message);
  throw Error(code, message);
}

[[noreturn, gnu::cold, gnu::noinline]] inline void fail(std::initializer_list<MessagePart> parts) {
  fail(ErrorCode::invalid_argument, parts);
}

}  // namespace detail
}  // namespace sennit
