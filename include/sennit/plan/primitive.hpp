#pragma once

// The kinds of step. Operators are lowered to primitives, and the passes know a step only by what
// its primitive states here.

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include <sennit/plan/extent.hpp>
#include <sennit/plan/kernel.hpp>
#include <sennit/plan/key.hpp>

namespace sennit::detail {

/// A tensor's element type and extents, as the planner knows them.
struct SlotType {
  DataType type = DataType::float32;
  Extents shape{};

  [[nodiscard]] Extent size() const { return size_of(shape); }
  [[nodiscard]] Extent bytes() const { return size() * value_bytes(type); }
  [[nodiscard]] TensorType current() const { return {type, shape.current()}; }
  [[nodiscard]] TensorType pinned() const { return {type, shape.pinned()}; }
};

/// A step on a few integers, which the planner computes itself so that they keep their formulas.
struct FoldSite {
  struct Input {
    Shape shape;
    Extents values;  ///< In row-major order.
  };

  std::vector<Input> inputs;
  TensorType output;
  Extents arguments;

  /// Returns the values at `offset` plus each index of the output times `strides`.
  [[nodiscard]] Extents read(std::size_t input, int64_t offset, const Shape& strides) const {
    Extents values(to_size(size_of(output.shape)));
    for (std::size_t i = 0; i < values.size(); ++i) {
      int64_t place = offset;
      auto rest = static_cast<int64_t>(i);
      for (std::size_t axis = strides.size(); axis-- > 0; rest /= output.shape[axis])
        place += rest % output.shape[axis] * strides[axis];
      values[i] = inputs[input].values[to_size(place)];
    }
    return values;
  }
};

/// One step while the layout is chosen; see plan/layout.hpp. An order lists axes from the outermost
/// in. Where an input does not lie as it is asked for, the step gets a copy.
class LayoutSite {
 public:
  [[nodiscard]] virtual std::size_t inputs() const = 0;
  /// Returns false for an optional input that is left out.
  [[nodiscard]] virtual bool has(std::size_t input) const = 0;
  [[nodiscard]] virtual const Extents& shape(std::size_t input) const = 0;
  [[nodiscard]] virtual const Extents& strides(std::size_t input) const = 0;
  /// Returns whether the input's values are stored with the plan, so that a kernel can pack them.
  [[nodiscard]] virtual bool is_stored(std::size_t input) const = 0;
  /// Returns the order in which an input's axes lie now.
  [[nodiscard]] virtual Dims order(std::size_t input) const = 0;
  /// Returns the best order for an output that may have any: that of the largest input.
  [[nodiscard]] virtual Dims leading_order() const = 0;

  /// Asks for an input with no gaps, whose axes lie in `order`.
  virtual void read_dense(std::size_t input, const Dims& order) = 0;
  /// Asks for an input in which the last axis of `order` is contiguous and no stride is negative.
  virtual void read_rows(std::size_t input, const Dims& order) = 0;
  /// Gives the output this order of axes. It may get gaps, if it lies inside a concatenation.
  void write(const Dims& order) { write_output(0, order); }
  virtual void write_output(std::size_t output, const Dims& order) = 0;
  virtual void write_dense(const Dims& order) = 0;
  /// Asks for all inputs and outputs in row-major order, with no gaps.
  virtual void use_row_major() = 0;

 protected:
  ~LayoutSite() = default;
};

class ViewPrimitive;
struct KernelSite;

/// A kind of step with its settings. It never changes once a step has it. Sizes that may differ
/// from shape to shape belong in the step's `arguments`, and not here.
///
/// The defaults suit a pure function of row-major tensors. A derived class has a `static constexpr
/// std::string_view kind` of its own, and passes it to the constructor.
class Primitive {
 public:
  virtual ~Primitive() = default;

  /// Returns the kind's name, which a profile shows.
  [[nodiscard]] std::string_view name() const { return name_; }
  /// Returns whether this object may be cast to the class whose `kind` is given.
  [[nodiscard]] virtual bool is_a(std::string_view kind) const { return kind == name_; }
  [[nodiscard]] virtual const ViewPrimitive* as_view() const { return nullptr; }

  /// Returns false if the step must run each time, even on constants.
  [[nodiscard]] virtual bool is_pure() const { return true; }
  /// Adds all settings to `key`, and returns true. Plans then share the step's constant results.
  virtual bool identify(Key& /*key*/) const { return false; }
  /// Returns the output's values, if the step can be computed on extents.
  [[nodiscard]] virtual std::optional<Extents> fold(const FoldSite& /*site*/) const { return {}; }

  /// Returns whether the kernel packs this input if it is constant. It is then folded in full, even
  /// if it is a broadcast.
  [[nodiscard]] virtual bool packs(std::size_t /*input*/) const { return false; }
  /// Returns whether the first output may take this input's memory, which needs each value to be
  /// read just before the same place is written.
  [[nodiscard]] virtual bool may_overwrite(std::size_t /*input*/) const { return false; }
  /// Returns whether the step's time is unknown, as that of a user's kernel is.
  [[nodiscard]] virtual bool is_opaque() const { return false; }

  virtual void lay_out(LayoutSite& site) const { site.use_row_major(); }

  /// Makes the kernel for the CPU.
  [[nodiscard]] virtual std::unique_ptr<Operation> make_kernel(const KernelSite& /*site*/) const {
    refuse_kernel("CPU");
  }

  [[noreturn]] void refuse_kernel(const char* device) const {
    fail(ErrorCode::unsupported,
         {"the ", device, " has no kernel for a step of the kind \"", name_, "\"."});
  }

 protected:
  explicit Primitive(std::string_view name) : name_(name) {}
  Primitive(const Primitive&) = default;
  Primitive(Primitive&&) = default;
  Primitive& operator=(const Primitive&) = default;
  Primitive& operator=(Primitive&&) = default;

 private:
  std::string_view name_;
};

/// Shared ownership of a primitive. Any primitive converts to it.
class SharedPrimitive {
 public:
  template <std::derived_from<Primitive> T>
  SharedPrimitive(T primitive) : SharedPrimitive(new T(std::move(primitive))) {}

  /// Takes over an object that was made by `new`.
  [[gnu::noinline]] explicit SharedPrimitive(const Primitive* primitive) : owner_(primitive) {}

  const Primitive* operator->() const { return owner_.get(); }

  /// Returns the primitive if it is a `T`, or else null.
  template <class T>
  [[nodiscard]] const T* as() const {
    return owner_->is_a(T::kind) ? static_cast<const T*>(owner_.get()) : nullptr;
  }

 private:
  std::shared_ptr<const Primitive> owner_;
};

}  // namespace sennit::detail
