#pragma once

#include <cstddef>
#include <cstring>
#include <initializer_list>
#include <string>
#include <utility>
#include <vector>

#include <sennit/core.hpp>

#include "support/catch.hpp"
#include "support/deviation.hpp"

namespace sennit::test {

/// Within the layer tolerance of the reference, unless another is given. A NaN fails.
class IsCloseTo : public MatcherBase<std::vector<float>> {
 public:
  explicit IsCloseTo(std::vector<double> reference, double tolerance = Deviation::layer_tolerance)
      : reference_(std::move(reference)), tolerance_(tolerance) {}

  bool match(const std::vector<float>& values) const override {
    if (values.size() != reference_.size()) return false;
    deviation_ = {};
    for (std::size_t i = 0; i < values.size(); ++i) deviation_.add(values[i], reference_[i]);
    return deviation_.within(tolerance_);
  }

  std::string describe() const override {
    return "is close to a reference of " + std::to_string(reference_.size()) +
           " values (relative error " + std::to_string(deviation_.relative()) + ")";
  }

 private:
  std::vector<double> reference_;
  double tolerance_;
  mutable Deviation deviation_;
};

/// An error whose message has each of these parts.
class Mentions : public MatcherBase<Error> {
 public:
  Mentions(std::initializer_list<std::string> parts) : parts_(parts) {}

  bool match(const Error& error) const override {
    for (const std::string& part : parts_) {
      if (std::string{error.what()}.find(part) == std::string::npos) return false;
    }
    return true;
  }

  std::string describe() const override { return "mentions " + Catch::Detail::stringify(parts_); }

 private:
  std::vector<std::string> parts_;
};

/// Returns the name of the code of the error that `body` throws, or "no error".
template <class Body>
std::string code_thrown_by(const Body& body) {
  try {
    body();
  } catch (const Error& error) {
    return std::string{to_string(error.code())};
  }
  return "no error";
}

inline bool same_bits(const std::vector<float>& a, const std::vector<float>& b) {
  // NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): the bits are the point
  return a.size() == b.size() &&
         (a.empty() || std::memcmp(a.data(), b.data(), a.size() * sizeof(float)) == 0);
}

}  // namespace sennit::test

/// `expression` throws a `sennit::Error` whose message has each of the strings that follow.
#define CHECK_REFUSED(expression, ...) \
  CHECK_THROWS_MATCHES(expression, ::sennit::Error, (::sennit::test::Mentions{__VA_ARGS__}))

/// `expression` throws a `sennit::Error` whose code is the enumerator `code` of `ErrorCode`.
#define CHECK_CODE(expression, code) \
  CHECK(::sennit::test::code_thrown_by([&] { static_cast<void>(expression); }) == #code)
