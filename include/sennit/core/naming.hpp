#pragma once

#include <new>
#include <stdexcept>
#include <string_view>

#include <sennit/core/error.hpp>

namespace sennit::detail {

/// Calls `body`, and puts `name` before the message of any error. The error keeps its code.
template <class Body>
decltype(auto) naming(std::string_view name, const Body& body) {
  try {
    return body();
  } catch (const Error& error) {
    fail(error.code(), {name, ": ", error.what()});
  } catch (const std::bad_alloc&) {
    fail(ErrorCode::out_of_memory, {name, ": there is not enough memory."});
  } catch (const std::length_error&) {
    // A container was asked for more bytes than there are addresses, as 32 bits soon are.
    fail(ErrorCode::out_of_memory, {name, ": there is not enough memory."});
  }
}

/// Like `naming`, for a `body` that decodes the file called `name`. Any invalid argument in there
/// came from the file, so that code becomes `malformed_file`.
template <class Body>
decltype(auto) naming_file(std::string_view name, const Body& body) {
  try {
    return naming(name, body);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::invalid_argument) throw;
    fail(ErrorCode::malformed_file, {error.what()});
  }
}

}  // namespace sennit::detail
