#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include <sennit/graph/attributes.hpp>

namespace sennit {

/// An operator of your own: one definition and one kernel. In an ONNX file, one outside the default
/// domain is named "domain.Type". It replaces a built-in operator of its name.
struct CustomOperator {
  std::string name;
  /// Those that it reads. A node with any other is refused.
  std::vector<std::string> attributes{};
  /// The outputs' types and shapes. It throws a `sennit::Error` to refuse its inputs.
  std::function<std::vector<TensorType>(std::span<const TensorType> inputs, const Attributes&)>
      shapes{};
  /// Fills the outputs, which have their shapes. All are row-major. Threads may call it at once. It
  /// must depend on its arguments alone: on constants it is called only once.
  std::function<void(std::span<const TensorRef> inputs, std::span<Tensor> outputs,
                     const Attributes&)>
      kernel{};
  /// Optional.
  std::function<double(std::span<const TensorType> inputs, const Attributes&)> flops{};
};

}  // namespace sennit
