#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include <sennit/gemm/general_product.hpp>
#include <sennit/plan/backend.hpp>
#include <sennit/plan/program.hpp>
#include <sennit/run/steps.hpp>
#include <sennit/train/optimisers.hpp>
#include <sennit/train/options.hpp>

namespace sennit::detail {

/// One pass of an optimiser over flat buffers, whose size is a multiple of 16.
struct FlatUpdate {
  UpdateStep step;
  float gradient_factor;
  int64_t count;
  float* weights;
  const float* gradients;
  float* states;  ///< The optimiser's state buffers, which are `state_step` floats apart.
  /// For each block of 16 floats, how many at its start are weights. The rest is padding, which is
  /// left alone. Null if there is no padding.
  const float* block_sizes = nullptr;
  bool is_trial = false;  ///< Whether the pass only checks its results, and stores none.
  /// The float32 bits of the limit that every result's magnitude is checked against. The default is
  /// infinity.
  std::uint32_t limit_bits = 0x7f800000U;
  int64_t state_step = count;

  static constexpr int block = 16;
};

/// Returns a word whose top bit is set if a float with these bits is NaN, or its magnitude is not
/// below the limit. `Bits` is `std::uint32_t`, or a vector of those.
template <class Bits>
SENNIT_ANYWHERE Bits excess_over(std::uint32_t limit_bits, Bits bits) {
  return (bits & 0x7fffffffU) + (0x80000000U - limit_bits);
}

/// Computes `c = a b`, or with `adds` `c += a b`, for the `b` that was given to
/// `TrainingDevice::prepare`. The rows of `a` and `c` are contiguous.
using PreparedProduct =
    std::function<void(int64_t rows, Matrices<const float> a, Matrices<float> c, bool adds)>;

class StepQueue;

/// The trainer's interface to the CPU or the GPU that it runs on. Pointers are to that device's
/// memory.
class TrainingDevice {
 public:
  TrainingDevice() = default;
  TrainingDevice(const TrainingDevice&) = delete;
  TrainingDevice& operator=(const TrainingDevice&) = delete;
  virtual ~TrainingDevice() = default;

  [[nodiscard]] virtual Target target() = 0;
  [[nodiscard]] virtual bool is_host() const = 0;
  /// Whether the device's matrix products round their operands to `format` by themselves.
  [[nodiscard]] virtual bool multiplies_in(WeightFormat format) const = 0;

  /// Allocates `count` floats, set to zero.
  virtual std::shared_ptr<float> allocate(int64_t count) = 0;
  /// Copies `count` floats, and waits until that is done. Either pointer may be to host memory.
  virtual void copy(const float* from, float* to, int64_t count) = 0;

  /// Runs `execution` to the end. Its inputs and host arena must already be bound. `recorder` may
  /// be null.
  virtual void run(Execution& execution, Recorder* recorder) = 0;

  /// Returns the sum of the squares of `values`, which is finite if all of them are.
  virtual double sum_of_squares(const float* values, int64_t count) = 0;
  /// `to = factor * from`, or with `adds`, `to += factor * from`.
  virtual void scale(const float* from, float factor, bool adds, float* to, int64_t count) = 0;
  /// Rounds each row of a matrix to the values that `format` can store. A row that the format
  /// cannot hold comes out not finite.
  virtual void round(WeightFormat format, const float* from, float* to, int64_t rows,
                     int64_t depth) = 0;
  /// Runs one pass of the optimiser. Returns whether all new weights and states are below the
  /// update's limit.
  virtual bool update(const FlatUpdate& update) = 0;

  /// Computes one float32 matrix product. It must not be empty or have an activation, and its
  /// addend must be null or `c`.
  virtual void multiply(const GeneralProduct& product) = 0;
  /// Prepares many products with the same `b`, which must not change while the result is in use.
  virtual PreparedProduct prepare(Matrices<const float> b, int64_t depth, int64_t columns) {
    return [=, this](int64_t rows, Matrices<const float> a, Matrices<float> c, bool adds) {
      multiply({1, rows, depth, columns, a, b, c, {adds ? c.data : nullptr, 0, c.row_step}});
    };
  }

  /// The device's queue of asynchronous steps, or null if it has none. The queue lives as long as
  /// the device.
  virtual StepQueue* queue() { return nullptr; }
  /// Returns the inputs, with host copies in place of those that the host cannot read.
  virtual std::vector<TensorRef> on_host(std::span<const TensorRef> inputs) {
    return {inputs.begin(), inputs.end()};
  }
};

/// The optimiser and the executor of a CPU trainer, type-erased.
struct CpuPolicies {
  std::function<bool(const FlatUpdate& update, Range values)> update;
  RunSteps run;
  bool is_serial;
};

/// Makes the `TrainingDevice` for a type of context. Each type has a specialisation, with
/// `make(build, context, optimiser, options, executor)`.
template <class Context>
struct DeviceOf;

/// The slots of the inputs that the trainer adds to a graph. A program's inputs are its first
/// slots, so an input's index is also its slot.
struct TrainingPorts {
  Id key;  ///< The slot of dropout's random key. The loss scale follows, and then the parameters.
  std::size_t trained;
  std::size_t statistics;
  std::size_t parameters;
  bool trains;               ///< If false, the graph is run as in inference, and has no gradient.
  WeightFormat format;       ///< The format in which the layers multiply.
  bool is_resident = false;  ///< Whether all inputs and the loss are in the device's memory.

  [[nodiscard]] Id scale() const { return key + 1; }
  [[nodiscard]] Id parameter(std::size_t index) const { return key + 2 + index; }
  [[nodiscard]] bool is_statistic(Id id) const {
    return id >= parameter(trained) && id < parameter(trained + statistics);
  }
};

}  // namespace sennit::detail
