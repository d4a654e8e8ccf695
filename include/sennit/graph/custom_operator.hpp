#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include <sennit/graph/attributes.hpp>

namespace sennit {

/// One node while it is planned, as `CustomOperator::prepare` sees it. It and the tensors that it
/// gives are valid only during that call.
class OperatorSetup {
 public:
  [[nodiscard]] std::span<const TensorType> inputs() const { return inputs_; }
  [[nodiscard]] const Attributes& attributes() const { return attributes_; }

  /// Returns whether an input has the same values in every run. A trainer's parameters do not.
  [[nodiscard]] bool is_constant(std::size_t input) const { return has_constant(input); }

  /// Returns an input's values, such as a count that decides the outputs' shapes. They must follow
  /// from constants, shapes and the model's inputs of up to 64 values; each new value of such an
  /// input makes a new plan.
  [[nodiscard]] TensorRef values(std::size_t input) const {
    const std::span<const std::byte> bytes = known_bytes(input);
    return {inputs_[input].type, inputs_[input].shape, bytes};
  }

  /// Returns `pack(values(input))` for a constant input. It is computed once for each name of a
  /// `form`, and shared by all the model's plans. So whatever it depends on, beside those values
  /// and the attributes, must be part of that name.
  template <class Pack>
  [[nodiscard]] auto packed(std::size_t input, std::string_view form, const Pack& pack) const {
    using Packed = std::invoke_result_t<const Pack&, const TensorRef&>;
    if (!is_constant(input))
      detail::fail({"input ", input, " is not constant, so it cannot be packed in advance."});
    return std::static_pointer_cast<const Packed>(
        remember(input, form, &type_tag<Packed>, [&, this] {
          return std::shared_ptr<const void>{std::make_shared<const Packed>(pack(values(input)))};
        }));
  }

 protected:
  using MakePacked = std::function<std::shared_ptr<const void>()>;

  OperatorSetup(std::span<const TensorType> inputs, const Attributes& attributes)
      : inputs_(inputs), attributes_(attributes) {}
  ~OperatorSetup() = default;

 private:
  /// An address for each type, so that a name which is used twice cannot give an object of another
  /// type.
  template <class T>
  static inline char type_tag = 0;

  [[nodiscard]] virtual bool has_constant(std::size_t input) const = 0;
  [[nodiscard]] virtual std::span<const std::byte> known_bytes(std::size_t input) const = 0;
  [[nodiscard]] virtual std::shared_ptr<const void> remember(std::size_t input,
                                                             std::string_view form, const void* tag,
                                                             const MakePacked& make) const = 0;

  std::span<const TensorType> inputs_;
  const Attributes& attributes_;
};

/// One run of a `PreparedOperator`. All tensors are row-major, and the outputs start as zeros.
class OperatorRun {
 public:
  [[nodiscard]] std::span<const TensorRef> inputs() const { return inputs_; }

  /// Returns an output's values. Throws unless `T` is its type.
  template <TensorValue T = float>
  [[nodiscard]] std::span<T> output(std::size_t index) const {
    const std::span<std::byte> bytes = output_bytes(index);
    detail::require_type<T>(outputs_[index].type);
    return {reinterpret_cast<T*>(bytes.data()), bytes.size() / sizeof(T)};
  }

  [[nodiscard]] std::span<std::byte> output_bytes(std::size_t index) const {
    if (index >= outputs_.size())
      detail::fail({"it asks for output ", index, ", but there are ", outputs_.size(), "."});
    const auto& [type, shape] = outputs_[index];
    return {addresses_[index], detail::to_size(detail::tensor_bytes(type, shape))};
  }

  /// Calls `body(tile, scratch)` for each tile from 0 to `tiles - 1`, on the context's team, and
  /// returns when all are done. `scratch` is the worker's own `scratch_bytes`, aligned to 64 bytes
  /// and not initialised. A tile should be worth a few microseconds, and its result must not depend
  /// on the others of this call.
  template <class Body>
  void for_each_tile(std::int64_t tiles, const Body& body) {
    if (tiles > 0) run_tiles(tiles, std::cref(body));
  }

 protected:
  using TileBody = std::function<void(std::int64_t, std::span<std::byte>)>;

  OperatorRun(std::span<const TensorRef> inputs, std::span<const TensorType> outputs,
              std::span<std::byte* const> addresses)
      : inputs_(inputs), outputs_(outputs), addresses_(addresses) {}
  ~OperatorRun() = default;

 private:
  virtual void run_tiles(std::int64_t tiles, const TileBody& body) = 0;

  std::span<const TensorRef> inputs_;
  std::span<const TensorType> outputs_;
  std::span<std::byte* const> addresses_;
};

/// A node's kernel for one set of input shapes. Threads may call its functions at once.
struct PreparedOperator {
  std::vector<TensorType> outputs;
  std::function<void(OperatorRun&)> run{};
  std::int64_t scratch_bytes = 0;  ///< The scratch memory that each worker needs.
  /// Lets a trainer pass gradients through the node. Its inputs are the node's inputs, then its
  /// outputs, and then a float32 gradient of each output. It gives a float32 gradient of each
  /// input.
  std::function<void(OperatorRun&)> gradient{};
};

/// An operator of your own: either `shapes` and `kernel`, or else `prepare`. In an ONNX file, one
/// outside the default domain is named "domain.Type". It replaces a built-in operator of its name.
struct CustomOperator {
  std::string name;
  /// The names of the attributes that the operator reads. A node with any other is refused.
  std::vector<std::string> attributes{};
  /// Returns the outputs' types and shapes. It throws a `sennit::Error` to refuse its inputs.
  std::function<std::vector<TensorType>(std::span<const TensorType> inputs, const Attributes&)>
      shapes{};
  /// Fills the outputs, which have their shapes and hold zeros. All are row-major. Threads may call
  /// it at once.
  std::function<void(std::span<const TensorRef> inputs, std::span<Tensor> outputs,
                     const Attributes&)>
      kernel{};
  /// Optionally returns the number of floating-point operations, for analyses and scheduling.
  std::function<double(std::span<const TensorType> inputs, const Attributes&)> flops{};
  /// Set it if the kernel depends on its arguments alone. On constants it is then called once for a
  /// plan, and not in every run, and its outputs count as constants, such as a layer's weights.
  bool is_pure = false;
  /// Checks a node and makes its kernel, once for each set of input shapes. Unlike `shapes` and
  /// `kernel`, it sees constants' values, uses the team and scratch memory, writes in place, and
  /// can give a gradient. It throws a `sennit::Error` to refuse its inputs.
  std::function<PreparedOperator(const OperatorSetup&)> prepare{};
};

}  // namespace sennit
