#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <ranges>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <sennit/run/model.hpp>

namespace sennit {

/// An output that a session keeps, and gives to an input of its next run: a *state*.
struct Feedback {
  std::string output;
  std::string input;
  /// The axis along which the output is longer than the input, as in a cache of keys. If the model
  /// concatenates the input with what is new, the state grows in place and is never copied.
  std::optional<std::size_t> growing_axis{};
  /// The first value. By default it is zeros of the input's declared shape, with an extent of 0
  /// along the growing axis, and of 1 along any other that is open.
  std::optional<Tensor> initial{};
};

struct SessionOptions {
  std::vector<Feedback> feedback{};
  /// If true, a run on shapes that were not reserved is an error. Otherwise it plans and allocates
  /// what it needs.
  bool only_reserved = false;
};

/// The shapes of one input, from `smallest` to `largest` along each axis.
struct ShapeRange {
  std::string input;
  Shape smallest;
  Shape largest{};  ///< If it is empty, `smallest` is the only shape.
  /// How far apart each axis's extents are: at least 1, also along a fixed axis, and such that the
  /// steps reach `largest`. If it is empty, they are 1 apart.
  Shape step{};
};

/// The caller's own memory for one output of a session's run. It may be larger than the output.
class OutputBuffer {
 public:
  template <class Values>
    requires detail::TensorValues<Values> && std::ranges::borrowed_range<Values>
  OutputBuffer(std::string_view name, Values&& values)
      : name_(name),
        type_(detail::type_of<std::ranges::range_value_t<Values>>),
        bytes_(std::as_writable_bytes(std::span{values})) {}

  [[nodiscard]] std::string_view name() const { return name_; }
  [[nodiscard]] DataType type() const { return type_; }
  [[nodiscard]] std::span<std::byte> bytes() const { return bytes_; }

 private:
  std::string_view name_;
  DataType type_;
  std::span<std::byte> bytes_;
};

namespace detail {

/// The implementation of a `Session`, whose functions of the same names document these.
class SessionEngine {
 public:
  SessionEngine() = default;
  SessionEngine(const SessionEngine&) = delete;
  SessionEngine& operator=(const SessionEngine&) = delete;
  virtual ~SessionEngine() = default;

  virtual void reserve(std::span<const ShapeRange> ranges, std::span<const TensorRef> known) = 0;
  virtual void run(std::span<const TensorRef> inputs, std::span<const OutputBuffer> buffers) = 0;
  [[nodiscard]] virtual TensorRef output(std::string_view name) const = 0;
  [[nodiscard]] virtual Tensor state(std::string_view input) const = 0;
  virtual void set_state(std::string_view input, const TensorRef& value) = 0;
  virtual void reset() = 0;
};

}  // namespace detail
}  // namespace sennit

namespace SENNIT_KERNELS {
/// Makes a session's implementation. It is defined in run/session_engine.hpp.
std::unique_ptr<SessionEngine> open_session(ThisBuild build, std::shared_ptr<Engine> engine,
                                            Context& context, SessionOptions options);
}  // namespace SENNIT_KERNELS

namespace sennit {

/// One thread's prepared use of a model, for real-time work and for models with a state.
///
/// A run on reserved shapes allocates nothing. On a context of one worker it also takes no lock and
/// makes no system call; a larger team may do either to wake and to join its threads. The session
/// shares the model's packed weights, and keeps the model alive.
class Session {
 public:
  /// The context must outlive the session, and must not be assigned to.
  template <Executor E>
  Session(const BasicModel<E>& model, Context& context, SessionOptions options = {})
      : engine_(detail::open_session(detail::ThisBuild{}, model.engine(), context,
                                     std::move(options))) {}

  /// Plans and allocates for every combination of the shapes in `ranges`. Further calls add to
  /// them.
  ///
  /// An input that is not listed takes each open axis from a listed axis of the same name, and a
  /// growing axis from any listed one. A state otherwise has its initial shape. Axes of one name
  /// and one range change together. Where one extent follows from others, as a mask's length does
  /// from a cache's, reserve each set of shapes in a loop.
  ///
  /// `known` has the named inputs whose values decide a shape or a branch, if there are any.
  void reserve(const std::vector<ShapeRange>& ranges = {}, const Inputs& known = {}) {
    engine().reserve(ranges, detail::tensors_of(known));
  }

  /// Runs the model on its inputs that are no states, in their order or by name. An output that
  /// has no buffer among `buffers` goes to the session's own memory. If the run throws, the states
  /// stay as they were.
  void run(const Inputs& inputs, std::span<const OutputBuffer> buffers = {}) {
    engine().run(detail::tensors_of(inputs), buffers);
  }
  void run(const Inputs& inputs, std::initializer_list<OutputBuffer> buffers) {
    run(inputs, std::span{buffers});
  }
  /// Runs the model on a list in braces, which is not copied however long it is.
  void run(std::initializer_list<TensorRef> inputs,
           std::initializer_list<OutputBuffer> buffers = {}) {
    engine().run(std::span{inputs}, std::span{buffers});
  }

  /// Returns an output of the last run, with its shape, wherever it was written. It is valid until
  /// the session is next changed. For an output that is fed back, see `state`.
  [[nodiscard]] TensorRef output(std::string_view name) const { return engine().output(name); }

  /// Returns a copy of the state that the next run gives to this input.
  [[nodiscard]] Tensor state(std::string_view input) const { return engine().state(input); }
  void set_state(std::string_view input, const TensorRef& value) {
    engine().set_state(input, value);
  }

  /// Gives all states their initial values again. It allocates nothing.
  void reset() { engine().reset(); }

 private:
  [[nodiscard]] detail::SessionEngine& engine() const {
    if (!engine_) detail::fail({"Session: it has been moved from."});
    return *engine_;
  }

  std::unique_ptr<detail::SessionEngine> engine_;
};

}  // namespace sennit
