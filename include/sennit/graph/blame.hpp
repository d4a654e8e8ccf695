#pragma once

#include <string>

#include <sennit/core/error.hpp>
#include <sennit/graph/graph.hpp>

namespace sennit::detail {

/// An error whose message already names its node.
struct NodeError : Error {
  using Error::Error;
};

/// Throws the exception that is being handled again, with the node's name before a message that has
/// none.
[[noreturn, gnu::cold, gnu::noinline]] inline void rethrow_blaming(const GraphNode* node) {
  try {
    throw;
  } catch (const NodeError&) {
    throw;
  } catch (const Error& error) {
    if (node == nullptr) throw;
    throw NodeError{error.code(),
                    "node \"" + node->name + "\" (" + node->op + "): " + error.what()};
  }
}

/// Calls `body`, and puts the node's name before any message that has none.
template <class Body>
decltype(auto) blaming(const GraphNode* node, const Body& body) {
  try {
    return body();
  } catch (const Error&) {
    rethrow_blaming(node);
  }
}

}  // namespace sennit::detail
