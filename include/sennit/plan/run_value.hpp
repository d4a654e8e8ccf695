#pragma once

// What passes between the segments of a run, and what an operator that runs between them is given.
// plan/segment.hpp explains segments.

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include <sennit/core/buffer.hpp>
#include <sennit/core/convert.hpp>
#include <sennit/core/strided.hpp>
#include <sennit/graph/graph.hpp>

namespace sennit::detail {

/// A row-major tensor whose copies share its values. Those never change once they are written.
struct RunTensor {
  DataType type = DataType::float32;
  Dims shape{};
  const std::byte* values = nullptr;
  std::shared_ptr<Buffer> owner{};  ///< Null if the values are the caller's.

  [[nodiscard]] int64_t bytes() const { return tensor_bytes(type, shape); }
};

using RunSequence = std::vector<RunTensor>;

/// A tensor or a sequence of them. A value that is neither is an optional one that is absent.
struct RunValue {
  std::optional<RunTensor> tensor{};
  std::shared_ptr<RunSequence> sequence{};  ///< It may be changed only by its sole owner.

  [[nodiscard]] bool is_present() const { return tensor || sequence; }

  /// Returns the tensor. `what` names the value in the error if it is none.
  [[nodiscard]] const RunTensor& as_tensor(const char* what) const {
    if (!tensor)
      fail({what, sequence ? " is a sequence" : " is absent", ", but must be a tensor."});
    return *tensor;
  }

  /// Returns the one integer or truth value that the tensor holds.
  [[nodiscard]] int64_t as_integer(const char* what) const {
    const RunTensor& one = as_tensor(what);
    if (is_float(one.type) || size_of(one.shape) != 1) {
      fail({what, " is ", to_string(one.type), " of shape ", std::span<const int64_t>{one.shape},
            ", but must be one integer or bool."});
    }
    int64_t value = 0;
    widen_values(one.type, one.values, 0, 1, 1, &value);
    return value;
  }
};

/// One run of a node whose operator has `Operator::run`.
class HostCall {
 public:
  const GraphNode& node;
  std::vector<RunValue> inputs{};  ///< An input that is left out is absent.
  std::vector<RunValue> outputs{};

  /// Returns an input, or an absent value if the node has fewer.
  [[nodiscard]] const RunValue& in(std::size_t index) const {
    return index < inputs.size() ? inputs[index] : absent_;
  }

  /// Makes a tensor, whose values the caller must write to `owner->data()`. One that is past the
  /// limits is refused.
  virtual RunTensor allocate(DataType type, std::span<const int64_t> shape) = 0;

  /// Runs one of the node's bodies. `values` has its arguments, and gets its results.
  virtual void run_body(std::size_t body, std::vector<RunValue>& values) = 0;

  /// Returns the types that the results of the node's one body would have for these arguments, as
  /// far as planning tells without running anything.
  virtual std::vector<std::optional<TensorType>> result_types(std::vector<RunValue> arguments) = 0;

  template <TensorValue T>
  RunValue scalar(T value) {
    RunTensor tensor = allocate(type_of<T>, {});
    *reinterpret_cast<T*>(tensor.owner->data()) = value;
    return {std::move(tensor)};
  }

 protected:
  explicit HostCall(const GraphNode& called) : node(called) {}
  ~HostCall() = default;

 private:
  RunValue absent_;
};

}  // namespace sennit::detail
