#pragma once

// The fast Fourier transform in float64, of one signal in each lane of the 128-bit vectors that
// every target has. A length with no prime factor above 5 takes Stockham's passes, which need no
// reordering. Any other becomes a convolution of such a length, by Bluestein's method.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <memory>
#include <numbers>
#include <utility>
#include <vector>

#include <sennit/core/sizes.hpp>
#include <sennit/simd/target.hpp>

namespace sennit::detail {

/// A complex number, or a vector of them if `T` is a vector.
template <class T>
struct Complex {
  T re;
  T im;

  SENNIT_INLINE Complex operator+(const Complex& other) const {
    return {re + other.re, im + other.im};
  }
  SENNIT_INLINE Complex operator-(const Complex& other) const {
    return {re - other.re, im - other.im};
  }

  template <class Real>
  SENNIT_INLINE Complex operator*(const Complex<Real>& factor) const {
    return {re * factor.re - im * factor.im, re * factor.im + im * factor.re};
  }
  template <class Real>
  [[nodiscard]] SENNIT_INLINE Complex scaled(Real factor) const {
    return {re * factor, im * factor};
  }
  [[nodiscard]] SENNIT_INLINE Complex conjugate() const { return {re, -im}; }
  [[nodiscard]] SENNIT_INLINE Complex times_minus_i() const { return {im, -re}; }
};

/// Returns exp(-2 pi i k / n) for k >= 0. It is exact at each quarter of a turn.
inline Complex<double> unit_root(int64_t k, int64_t n) {
  const double angle =
      std::numbers::pi / 2 * static_cast<double>(4 * k % n) / static_cast<double>(n);
  Complex<double> root{std::cos(angle), -std::sin(angle)};
  for (int64_t quarter = 0; quarter < 4 * k / n % 4; ++quarter) root = root.times_minus_i();
  return root;
}

/// Computes X[k] = sum over j of x[j] exp(-2 pi i j k / length).
class Fft {
 public:
  using Lanes = double __attribute__((vector_size(16)));
  using Value = Complex<Lanes>;
  static constexpr std::size_t lanes = 2;

  explicit Fft(int64_t length) : length_(length), size_(length) {
    if (!is_smooth(length)) size_ = 2 * length - 1;
    while (!is_smooth(size_)) ++size_;
    roots_.reserve(to_size(size_));
    for (int64_t k = 0; k < size_; ++k) roots_.push_back(unit_root(k, size_));
    if (size_ != length) prepare_chirp();
  }

  /// Returns the number of values that each of `transform`'s two buffers must have room for.
  [[nodiscard]] int64_t buffer_size() const { return size_; }

  /// Transforms the signal at the start of `x`. It overwrites both buffers, and returns the one
  /// that has the result.
  Value* transform(Value* x, Value* spare) const {
    if (size_ == length_) return run_passes(x, spare);
    for (int64_t k = 0; k < length_; ++k) x[k] = x[k] * chirp_[to_size(k)];
    std::fill(x + length_, x + size_, Value{});
    Value* y = run_passes(x, spare);
    // The inverse transform is the forward one between two conjugations.
    for (int64_t k = 0; k < size_; ++k) y[k] = (y[k] * filter_[to_size(k)]).conjugate();
    y = run_passes(y, y == x ? spare : x);
    for (int64_t k = 0; k < length_; ++k) y[k] = y[k].conjugate() * chirp_[to_size(k)];
    return y;
  }

 private:
  static bool is_smooth(int64_t n) {
    for (const int64_t prime : {2, 3, 5}) {
      while (n % prime == 0) n /= prime;
    }
    return n == 1;
  }

  void prepare_chirp() {
    // nvcc refuses a `std::vector` of vector types.
    const auto buffers = std::make_unique<Value[]>(to_size(2 * size_));
    for (int64_t k = 0; k < length_; ++k) {
      const Complex<double> root = unit_root(k * k % (2 * length_), 2 * length_);
      chirp_.push_back(root);
      const Value tap{Lanes{} + root.re, Lanes{} - root.im};
      buffers[to_size(k)] = buffers[to_size((size_ - k) % size_)] = tap;
    }
    const Value* spectrum = run_passes(buffers.get(), buffers.get() + size_);
    const auto count = static_cast<double>(size_);
    for (int64_t k = 0; k < size_; ++k)
      filter_.push_back({spectrum[k].re[0] / count, spectrum[k].im[0] / count});
  }

  /// Transforms `Radix` values in place.
  template <std::size_t Radix>
  SENNIT_INLINE static void butterfly(std::array<Value, Radix>& a) {
    if constexpr (Radix == 2) {
      a = {a[0] + a[1], a[0] - a[1]};
    } else if constexpr (Radix == 3) {
      const Value sum = a[1] + a[2];
      const Value middle = a[0] - sum.scaled(0.5);
      const Value side = (a[1] - a[2]).scaled(std::numbers::sqrt3 / 2).times_minus_i();
      a = {a[0] + sum, middle + side, middle - side};
    } else if constexpr (Radix == 4) {
      const Value even = a[0] + a[2];
      const Value odd = a[1] + a[3];
      const Value middle = a[0] - a[2];
      const Value side = (a[1] - a[3]).times_minus_i();
      a = {even + odd, middle + side, even - odd, middle - side};
    } else {
      // The sines of one and two fifths of a turn, and half the difference of their cosines.
      constexpr double sine_1 = 0.951056516295153572116;
      constexpr double sine_2 = 0.587785252292473129169;
      constexpr double gap = 0.559016994374947424102;
      const Value outer = a[1] + a[4];
      const Value inner = a[2] + a[3];
      const Value middle = a[0] - (outer + inner).scaled(0.25);
      const Value apart = (outer - inner).scaled(gap);
      const Value first = (a[1] - a[4]).times_minus_i();
      const Value second = (a[2] - a[3]).times_minus_i();
      const Value side_1 = first.scaled(sine_1) + second.scaled(sine_2);
      const Value side_2 = first.scaled(sine_2) - second.scaled(sine_1);
      a = {a[0] + (outer + inner), middle + apart + side_1, middle - apart + side_2,
           middle - apart - side_2, middle + apart - side_1};
    }
  }

  /// Splits each of `signals` interleaved signals into `Radix` shorter ones, and returns how many
  /// there are then.
  template <std::size_t Radix>
  int64_t split(const Value* from, Value* to, int64_t signals) const {
    constexpr auto radix = static_cast<int64_t>(Radix);
    const int64_t part = size_ / radix;
    for (int64_t first = 0; first < part; first += signals) {
      std::array<Complex<Lanes>, Radix> twiddles;
      SENNIT_UNROLL
      for (std::size_t j = 1; j < Radix; ++j) {
        const Complex<double>& root = roots_[to_size(first) * j];
        twiddles[j] = {root.re - Lanes{}, root.im - Lanes{}};
      }
      for (int64_t signal = 0; signal < signals; ++signal) {
        std::array<Value, Radix> a;
        SENNIT_UNROLL
        for (std::size_t j = 0; j < Radix; ++j)
          a[j] = from[to_size(first + signal) + j * to_size(part)];
        butterfly(a);
        Value* results = to + radix * first + signal;
        SENNIT_UNROLL
        for (std::size_t j = 0; j < Radix; ++j)
          results[j * to_size(signals)] = j == 0 || first == 0 ? a[j] : a[j] * twiddles[j];
      }
    }
    return signals * radix;
  }

  Value* run_passes(Value* from, Value* to) const {
    for (int64_t signals = 1; signals < size_; std::swap(from, to)) {
      const int64_t left = size_ / signals;
      signals = left % 4 == 0   ? split<4>(from, to, signals)
                : left % 2 == 0 ? split<2>(from, to, signals)
                : left % 3 == 0 ? split<3>(from, to, signals)
                                : split<5>(from, to, signals);
    }
    return from;
  }

  int64_t length_;
  int64_t size_;  ///< The length that the passes transform.
  std::vector<Complex<double>> roots_;
  std::vector<Complex<double>> chirp_;   ///< exp(-pi i k^2 / length), for Bluestein's method.
  std::vector<Complex<double>> filter_;  ///< The spectrum of the chirp's conjugate, over `size_`.
};

}  // namespace sennit::detail
