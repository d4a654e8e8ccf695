#pragma once

// The step that takes the Fourier transforms of a signal's frames, and its kernel.

#include <algorithm>
#include <array>
#include <memory>
#include <string_view>
#include <vector>

#include <sennit/math/fft.hpp>
#include <sennit/ops/scratch_tiles.hpp>
#include <sennit/plan/kernel_site.hpp>

namespace sennit::detail {

struct FourierRule {
  int64_t length = 1;  ///< The length of a transform. A shorter signal is padded with zeros.
  int64_t hop = 0;     ///< The samples from one frame to the next.
  bool is_inverse = false;
};

/// Takes signals [outer, samples, inner, parts] and optionally a window [length], and gives [outer,
/// frames, bins, inner, parts]. One part is a real number, and two are a complex one. If the output
/// is real, the input is the first half of a symmetric spectrum.
struct Fourier final : Primitive {
  static constexpr std::string_view kind = "fourier";
  FourierRule rule;

  explicit Fourier(const FourierRule& how) : Primitive(kind), rule(how) {}

  bool identify(Key& key) const override {
    key.add(rule.length, rule.hop, rule.is_inverse);
    return true;
  }

  [[nodiscard]] std::unique_ptr<Operation> make_kernel(const KernelSite& site) const override;
};

/// Transforms as many frames at once as a vector has lanes.
///
/// Float32 signals are windowed and transformed in float64 too. In float32 a bin that is far below
/// the frame's largest would often cancel to exactly 0. Vocoders take each bin's phase as
/// `atan(im / re)`, and one such bin would make all their audio NaN.
class FourierOperation final : public Operation {
 public:
  FourierOperation(const FourierRule& rule, const StepShapes& shapes)
      : rule_(rule),
        is_double_(shapes.inputs[0].type == DataType::float64),
        has_window_(shapes.inputs.size() == 2),
        reads_reals_(shapes.inputs[0].shape.back() == 1),
        writes_reals_(shapes.outputs[0].shape.back() == 1),
        packs_pairs_(reads_reals_ && !writes_reals_ && rule.length % 2 == 0),
        fft_(packs_pairs_ ? rule.length / 2 : rule.length) {
    for (int64_t k = 0; packs_pairs_ && k <= rule.length / 4; ++k)
      roots_.push_back(unit_root(k, rule.length));
  }

  [[nodiscard]] std::unique_ptr<OperationState> make_state() const override {
    return std::unique_ptr<OperationState>{new State};
  }

  [[nodiscard]] bool rebinds() const override { return true; }

  void bind(const StepShapes& shapes, OperationState* given) const override {
    auto& state = static_cast<State&>(*given);
    const Dims& to = shapes.outputs[0].shape;
    state.samples = shapes.inputs[0].shape[1];
    state.frames = to[1];
    state.bins = to[2];
    state.inner = to[3];
    state.transforms = to[0] * to[1] * to[3];
  }

  [[nodiscard]] Workspace workspace(const OperationState* /*state*/) const override {
    return {0, 2 * buffer_size() * int64_t{sizeof(Value)}};
  }

  void run(Context& context, const Operands& operands) const override {
    const auto& state = static_cast<const State&>(*operands.state);
    const int64_t groups = ceil_div(state.transforms, int64_t{lanes});
    const int64_t tiles = std::min(groups, ceil_div(groups * rule_.length, 2048));
    const auto run_one =
        is_double_ ? &FourierOperation::run_group<double> : &FourierOperation::run_group<float>;
    run_tiles_with_scratch(context, tiles, 16 * state.transforms * rule_.length, workspace(&state),
                           [&, this](int64_t tile, std::byte* scratch) {
                             const Range mine = share(groups, tiles, tile);
                             for (int64_t group = mine.begin; group < mine.end; ++group)
                               (this->*run_one)(state, operands, group,
                                                reinterpret_cast<Value*>(scratch));
                           });
  }

 private:
  using Lanes = Fft::Lanes;
  using Value = Fft::Value;
  static constexpr std::size_t lanes = Fft::lanes;
  template <class Real>
  using Places = std::array<Real*, lanes>;

  struct State : OperationState {
    int64_t samples = 0;
    int64_t frames = 0;
    int64_t bins = 0;
    int64_t inner = 0;
    int64_t transforms = 0;
  };

  /// Unpacking the pairs gives one value more than their transform has.
  [[nodiscard]] int64_t buffer_size() const { return fft_.buffer_size() + 1; }

  template <class Real>
  void run_group(const State& state, const Operands& operands, int64_t group,
                 Value* scratch) const {
    const int64_t read_parts = reads_reals_ ? 1 : 2;
    const int64_t written_parts = writes_reals_ ? 1 : 2;
    Places<Real> from{};
    Places<Real> to{};
    for (std::size_t lane = 0; lane < lanes; ++lane) {
      // Lanes past the end repeat the last transform.
      const int64_t index =
          std::min(group * int64_t{lanes} + static_cast<int64_t>(lane), state.transforms - 1);
      const int64_t frame = index / state.inner;
      const int64_t inner = index % state.inner;
      const int64_t sample =
          frame / state.frames * state.samples + frame % state.frames * rule_.hop;
      from[lane] = operands.at<Real>(0) + (sample * state.inner + inner) * read_parts;
      to[lane] = operands.at<Real>(has_window_ ? 2 : 1) +
                 (frame * state.bins * state.inner + inner) * written_parts;
    }
    load(from, state.inner * read_parts, state.samples,
         has_window_ ? operands.at<Real>(1) : nullptr, scratch);
    Value* spare = scratch + buffer_size();
    Value* spectrum = fft_.transform(scratch, spare);
    if (packs_pairs_) spectrum = unpack_pairs(spectrum, spectrum == spare ? scratch : spare);
    store(spectrum, state.bins, state.inner * written_parts, to);
  }

  /// Reads the frames. For an inverse transform it conjugates them, as `store` does the results.
  template <class Real>
  void load(const Places<Real> from, int64_t step, int64_t samples, const Real* window,
            Value* x) const {
    const int64_t length = rule_.length;
    const int64_t count = std::min(samples, writes_reals_ ? length / 2 + 1 : length);
    const auto part = [&](int64_t j, int64_t which) {
      const int64_t at = j * step + which;
      const Lanes values{static_cast<double>(from[0][at]), static_cast<double>(from[1][at])};
      return window != nullptr ? values * static_cast<double>(window[j]) : values;
    };
    if (packs_pairs_) {
      for (int64_t j = 0; j < count / 2; ++j) x[j] = {part(2 * j, 0), part(2 * j + 1, 0)};
      std::fill(x + count / 2, x + length / 2, Value{});
      if (count % 2 != 0) x[count / 2].re = part(count - 1, 0);
      return;
    }
    const double sign = rule_.is_inverse ? -1 : 1;
    for (int64_t j = 0; j < count; ++j)
      x[j] = {part(j, 0), reads_reals_ ? Lanes{} : part(j, 1) * sign};
    std::fill(x + count, x + length, Value{});
    for (int64_t j = 1; writes_reals_ && 2 * j < length; ++j) x[length - j] = x[j].conjugate();
  }

  /// Takes the transform z of a real signal's pairs x[2 j] + i x[2 j + 1], and returns the first
  /// half of the signal's own, in `bins`.
  Value* unpack_pairs(Value* z, Value* bins) const {
    const int64_t half = rule_.length / 2;
    z[half] = z[0];
    for (int64_t k = 0; 2 * k <= half; ++k) {
      const Value mirrored = z[half - k].conjugate();
      const Value even = (z[k] + mirrored).scaled(0.5);
      const Value odd = (z[k] - mirrored).scaled(0.5).times_minus_i() * roots_[to_size(k)];
      bins[half - k] = (even - odd).conjugate();
      bins[k] = even + odd;
    }
    return bins;
  }

  /// Returns the imaginary part of a real bin. If the bin is negative, that is a positive number
  /// far below the rounding error. PyTorch exports `atan2` as a formula that gives -pi if it is
  /// exactly 0, though the network was trained on +pi.
  static Lanes upper_side(Lanes re) {
    return Lanes{std::max(0.0, -re[0]), std::max(0.0, -re[1])} * 0x1p-60;
  }

  template <class Real>
  void store(const Value* spectrum, int64_t bins, int64_t step, const Places<Real> to) const {
    const int64_t length = rule_.length;
    const int64_t computed = packs_pairs_ ? length / 2 + 1 : length;
    const double scale = rule_.is_inverse ? 1 / static_cast<double>(length) : 1;
    const double imaginary_scale = rule_.is_inverse ? -scale : scale;
    for (int64_t k = 0; k < bins; ++k) {
      const Value value = k < computed ? spectrum[k] : spectrum[length - k].conjugate();
      const Lanes re = value.re * scale;
      const bool is_real = reads_reals_ && (k == 0 || 2 * k == length);
      const Lanes im = is_real ? upper_side(re) : value.im * imaginary_scale;
      SENNIT_UNROLL
      for (std::size_t lane = 0; lane < lanes; ++lane) {
        to[lane][k * step] = static_cast<Real>(re[lane]);
        if (!writes_reals_) to[lane][k * step + 1] = static_cast<Real>(im[lane]);
      }
    }
  }

  FourierRule rule_;
  bool is_double_;
  bool has_window_;
  bool reads_reals_;
  bool writes_reals_;
  bool packs_pairs_;  ///< True if a real signal is transformed as a complex one of half its length.
  Fft fft_;
  std::vector<Complex<double>> roots_;  ///< The twiddle factors that unpack the pairs.
};

inline std::unique_ptr<Operation> Fourier::make_kernel(const KernelSite& site) const {
  return make_operation<FourierOperation>(rule, site);
}

}  // namespace sennit::detail
