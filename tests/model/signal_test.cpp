// Fourier transforms against their sums, and the tables of an audio front end.

#include <algorithm>
#include <cmath>
#include <complex>
#include <numbers>

#include "model/places.hpp"

namespace sennit::test {
namespace signal_test {
namespace {

using detail::to_size;
using std::int64_t;
using Spectrum = std::vector<std::complex<double>>;

std::complex<double> complex_at(const Table& x, const Shape& place) {
  return {x(chained(place, {0})), x(chained(place, {1}))};
}

/// Adds bin `k` of the transform of `signal` to `y`.
void add_bin(const Spectrum& signal, int64_t k, bool is_inverse, Table& y, const Shape& place) {
  const int64_t n = std::ssize(signal);
  const double step = (is_inverse ? 2 : -2) * std::numbers::pi / static_cast<double>(n);
  std::complex<double> sum;
  for (int64_t j = 0; j < n; ++j)
    sum += signal[to_size(j)] * std::polar(1.0, step * static_cast<double>(j * k % n));
  if (is_inverse) sum /= static_cast<double>(n);
  y.add(chained(place, {0}), sum.real());
  y.add(chained(place, {1}), sum.imag());
}

TEST_CASE("DFT equals its sum for smooth and prime lengths, in each of its forms", "[model]") {
  // The forms are the input's parts, `inverse` and `onesided`.
  for (const Shape& form :
       std::vector<Shape>{{1, 0, 0}, {1, 0, 1}, {1, 1, 0}, {2, 0, 0}, {2, 1, 0}, {2, 1, 1}}) {
    for (const int64_t n : {1, 2, 7, 15, 22, 64, 90}) {
      CAPTURE(form, n);
      Random random{n};
      const bool is_inverse = form[1] == 1;
      const bool mirrors = is_inverse && form[2] == 1;
      require_cases("DFT", {{"inverse", form[1]}, {"onesided", form[2]}}, [&] {
        // The signal is cut or padded to the length.
        const Shape from{random.between(1, 2), random.between(1, 2 * n), random.pick({1, 3}),
                         form[0]};
        const Tensor input = random_reals(
            n % 2 == 0 && n != 64 ? DataType::float64 : DataType::float32, from, random);
        const Table x{input};
        Table y{
            Shape{from[0], form[2] == 1 && !is_inverse ? n / 2 + 1 : n, from[2], mirrors ? 1 : 2}};
        for (const Shape& p : places_of({from[0], from[2]})) {
          Spectrum signal;
          for (int64_t j = 0; j < n; ++j) {
            signal.push_back(mirrors && 2 * j > n ? std::conj(signal[to_size(n - j)])
                                                  : complex_at(x, {p[0], j, p[1]}));
          }
          for (int64_t k = 0; k < y.shape[1]; ++k)
            add_bin(signal, k, is_inverse, y, {p[0], k, p[1]});
        }
        return NodeCase{{input, Tensor::scalar(n), Tensor::scalar(int64_t{1})}, {y}};
      });
    }
  }
  const Tensor pair{Floats{1, 2}, {1, 1, 2}};
  CHECK_REFUSED(run_node("DFT", {pair}, {{"onesided", 1}}), "complex");
  CHECK_REFUSED(run_node("DFT", {pair, Tensor::scalar(int64_t{1} << 40)}), "2^24");
  CHECK_REFUSED(run_node("DFT", {{Floats(3), {1, 1, 3}}}), "last axis");
}

TEST_CASE("STFT transforms each windowed frame", "[model]") {
  for (const int64_t n : {5, 20, 26}) {
    for (const int64_t parts : {1, 2}) {
      CAPTURE(n, parts);
      Random random{n};
      const DataType type = n == 26 ? DataType::float64 : DataType::float32;
      require_cases("STFT", {{"onesided", 2 - parts}}, [&] {
        Table y{Shape{random.between(1, 2), random.between(1, 9), parts == 1 ? n / 2 + 1 : n, 2}};
        const int64_t samples = n + 3 * (y.shape[1] - 1) + random.between(0, 2);
        const Tensor input = random_reals(type, {y.shape[0], samples, parts}, random);
        const Tensor window = random_reals(type, {n}, random);
        const Table x{input};
        const Table w{window};
        for (const Shape& p : places_of({y.shape[0], y.shape[1]})) {
          Spectrum frame;
          for (int64_t j = 0; j < n; ++j)
            frame.push_back(w({j}) * complex_at(x, {p[0], 3 * p[1] + j}));
          for (int64_t k = 0; k < y.shape[2]; ++k) add_bin(frame, k, false, y, chained(p, {k}));
        }
        return NodeCase{{input, Tensor::scalar(int64_t{3}), window}, {y}};
      });
    }
  }
  const Tensor signal{Floats(4), {1, 4, 1}};
  CHECK_REFUSED(run_node("STFT", {signal, Tensor::scalar(int64_t{0})}), "frame_step");
  CHECK_REFUSED(run_node("STFT", {signal, Tensor::scalar(int64_t{1}), {Floats(5), {5}}}),
                "4 samples");
}

TEST_CASE("a vocoder's phases of a flat signal are numbers, and that of its mean is +pi",
          "[model]") {
  const Tensor window = run_node("HannWindow", {Tensor::scalar(int64_t{20})});
  const Floats bins = floats_of(
      run_node("STFT", {{Floats(20, -0.04F), {1, 20}}, Tensor::scalar(int64_t{5}), window}));
  CHECK(bins[0] < 0);
  CHECK(bins[1] > 0);
  CHECK(bins[1] < 1e-17F);
  for (std::size_t k = 0; k < bins.size(); k += 2) CHECK(!std::isnan(bins[k + 1] / bins[k]));
}

TEST_CASE("the cosine windows are periodic or symmetric", "[model]") {
  const auto window = [](const char* op, int64_t size, int periodic) {
    return run_node(op, {Tensor::scalar(size)}, {{"periodic", periodic}, {"output_datatype", 11}});
  };
  const auto table = [](const Reals& values) {
    return Table{tensor_of(DataType::float64, values, {std::ssize(values)})};
  };
  require_values(window("HannWindow", 4, 1), table({0, 0.5, 1, 0.5}));
  require_values(window("HannWindow", 4, 0), table({0, 0.75, 0.75, 0}));
  require_values(window("BlackmanWindow", 4, 1), table({0, 0.34, 1, 0.34}));
  require_values(window("HammingWindow", 3, 0), table({4.0 / 46, 1, 4.0 / 46}));
  require_values(window("HammingWindow", 1, 0), table({1}));
  CHECK_REFUSED(window("HannWindow", -1, 1), "size is -1");
}

TEST_CASE("HammingWindow has other coefficients from opset 29 on", "[model]") {
  for (const int64_t opset : {17, 28, 29}) {
    const Message node = Message{}.add(1, "size").add(2, "y").add(4, "HammingWindow");
    const Message size = Message{}.add(2, 7).add(7, 2).add(8, "size");
    const Message graph = Message{}.add(1, node).add(5, size).add(12, Message{}.add(1, "y"));
    const Message file = Message{}.add(1, 10).add(7, graph).add(8, Message{}.add(2, opset));
    CHECK_THAT(floats_of(run_once(parse_onnx(file.bytes()), {})[0]),
               IsCloseTo({opset < 29 ? 4.0 / 46 : 0.08, 1}));
  }
}

TEST_CASE("MelWeightMatrix has a triangle for each band", "[model]") {
  const auto matrix = [](float upper) {
    return run_node("MelWeightMatrix",
                    {Tensor::scalar(int64_t{2}), Tensor::scalar(int64_t{16}),
                     Tensor::scalar(int64_t{8000}), Tensor::scalar(0.0F), Tensor::scalar(upper)});
  };
  // The bands' edges are at 0, 427, 1114 and 2220 Hz, which fall into the bins 0, 0, 2 and 4.
  CHECK(matrix(4000) ==
        Tensor{Floats{1, 0, 0.5, 0.5, 0, 1, 0, 0.5, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0}, {9, 2}});
  CHECK_REFUSED(matrix(90000), "half the sample rate");
  CHECK_REFUSED(matrix(not_a_number), "edges");
}

}  // namespace
}  // namespace signal_test
}  // namespace sennit::test
