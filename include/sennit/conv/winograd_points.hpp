#pragma once

// Winograd's minimal filtering F(m, r): m outputs of r taps from n = m + r - 1 products,
//
//     y = A' [(G g) * (B' d)],
//
// by evaluation at n points and interpolation. G and A hold the points' powers. Row i of B' holds
// the coefficients of the product of (x - p) over the other finite points p; the factor that would
// make it Lagrange's polynomial goes into G, which is applied once and in double precision. So B'
// depends on n alone, and one kernel for each n serves every m and r.
//
// The points are 0, then pairs +a and -a, then infinity if n is even.

#include <array>
#include <cstddef>

#include <sennit/core/sizes.hpp>

namespace sennit::detail {

/// The most points along one axis. With more, the rounding error of a tile would come too near the
/// tolerance.
inline constexpr int max_points = 8;

/// True if there are kernels for a transform of `points` points. One point is the identity, and two
/// and three save too little to get kernels.
constexpr bool has_transform(int64_t points) {
  return points == 1 || (points >= 4 && points <= max_points);
}

constexpr int pairs_among(int points) { return (points - 1) / 2; }

/// Returns the positive point of each pair: the eighths that amplify rounding errors least, found
/// by search. Their powers and products are exact in `float`.
constexpr std::array<double, 3> pair_points(int points) {
  switch (points) {
    case 4: return {1};
    case 5: return {0.75, 2.625};
    case 6: return {0.625, 1.5};
    case 7: return {0.625, 1.125, 3};
    default: return {0.5, 1, 2};
  }
}

/// Returns the most by which the three transforms along one axis amplify the rounding error of one
/// input: the 2-norm over the points p of A'[j][p] |G[p]| B'[p][i], for the worst output j and
/// input i.
constexpr double error_gain(int points) {
  constexpr std::array<double, max_points + 1> gains{0, 1, 0, 0, 1.6, 2.8, 4.2, 5.8, 8.8};
  return gains[to_size(points)];
}

/// The tables of the transform with `points` points, by the symmetry of its pairs.
struct TransformTables {
  /// `without[p][i]`: coefficient i, in z = x^2, of the product of (z - a^2) over all pairs but p.
  /// The last row leaves out none.
  std::array<std::array<float, 4>, 4> without{};
  /// `powers[p][j]`: a^j for pair p.
  std::array<std::array<float, max_points>, 3> powers{};

  constexpr explicit TransformTables(int points) {
    const std::size_t pairs = to_size(pairs_among(points));
    const std::array<double, 3> values = pair_points(points);
    for (std::size_t p = 0; p <= pairs; ++p) {
      without[p] = {1};
      for (std::size_t other = 0; other < pairs; ++other) {
        if (other == p) continue;
        const auto square = static_cast<float>(values[other] * values[other]);
        for (std::size_t i = pairs; i > 0; --i) {
          without[p][i] = without[p][i - 1] - square * without[p][i];
        }
        without[p][0] *= -square;
      }
    }
    for (std::size_t p = 0; p < pairs; ++p) {
      powers[p][0] = 1;
      for (std::size_t j = 1; j < max_points; ++j) {
        powers[p][j] = powers[p][j - 1] * static_cast<float>(values[p]);
      }
    }
  }
};

/// G, as [point][tap].
using WeightTransform = std::array<std::array<double, max_points>, max_points>;

[[gnu::noinline]] inline WeightTransform weight_transform(int points, int taps) {
  const std::size_t finite = to_size(2 * pairs_among(points) + 1);
  std::array<double, max_points> at{};
  for (std::size_t i = 1; i < finite; ++i) {
    at[i] = pair_points(points)[(i - 1) / 2] * (i % 2 == 1 ? 1 : -1);
  }
  WeightTransform g{};
  for (std::size_t i = 0; i < finite; ++i) {
    double value = 1;
    for (std::size_t other = 0; other < finite; ++other) {
      if (other != i) value /= at[i] - at[other];
    }
    for (std::size_t tap = 0; tap < to_size(taps); ++tap, value *= at[i]) g[i][tap] = value;
  }
  if (points % 2 == 0) g[finite][to_size(taps - 1)] = 1;
  return g;
}

}  // namespace sennit::detail
