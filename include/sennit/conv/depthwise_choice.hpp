#pragma once

#include <algorithm>
#include <optional>

#include <sennit/conv/depthwise_scheme.hpp>
#include <sennit/conv/kernel_table.hpp>
#include <sennit/conv/lattice.hpp>
#include <sennit/conv/shape.hpp>
#include <sennit/core/sizes.hpp>
#include <sennit/gemm/cost.hpp>
#include <sennit/simd/caches.hpp>

namespace sennit::detail {

/// True if each vector of filters reads exactly the channels of one vector of the input.
inline bool groups_fill_vectors(const ConvGeometry& geometry, int64_t lanes) {
  return geometry.group_channels == geometry.group_filters && lanes % geometry.group_channels == 0;
}

/// The cost rule that picks a scheme. Its constants were measured on Zen 3 and Ice Lake.
class DepthwisePlanner {
 public:
  DepthwisePlanner(const ConvKernels& kernels, const ConvGeometry& geometry, int64_t vectors)
      : kernels_(kernels), geometry_(geometry), lanes_(kernels.gemm.lanes), vectors_(vectors) {}

  /// Returns the cheapest scheme within `max_bytes` of workspace, if any is. Unless
  /// `may_go_by_pixel`, it leaves out the one kernel that needs its weights packed by tap.
  [[gnu::cold, gnu::noinline]] [[nodiscard]] std::optional<DepthwiseScheme> cheapest(
      int64_t max_bytes, bool may_go_by_pixel = true) const {
    std::optional<DepthwiseScheme> best;
    const auto consider = [&](const DepthwiseScheme& scheme) {
      if (scheme.workspace_bytes() > max_bytes) return;
      if (!best || scheme.cost < best->cost) best = scheme;
    };
    consider(staged());
    if (is_plain() && may_go_by_pixel) consider(by_pixel());
    if (is_plain() && suits_3x3()) {
      consider(direct(kernels_.depthwise_3x3, 2, block_3x3_columns, 17 * crowding()));
    }
    const int64_t step = LatticeTiling{geometry_.x, 1}.tap_step();
    if (kernels_.depthwise_by_row == nullptr || !has_row_kernel(geometry_.x.taps, step, lanes_))
      return best;
    const int64_t pitch = std::min(step, geometry_.x.taps);
    if (is_plain() && loads_safely() && !(may_go_by_pixel && has_crowded_rows(step))) {
      const double row_cost = 1.1 * real(geometry_.x.taps) + 1.2 * real(pitch) + 1.5;
      consider(direct(kernels_.depthwise_by_row, 1, row_block_columns,
                      live(geometry_.y) * row_cost + 5));
    } else if (!is_plain() && suits_groups_by_row()) {
      for (std::size_t i = 0; i < group_block_columns.size(); ++i) {
        if (kernels_.groups_by_row[i] == nullptr) continue;
        const int columns = group_block_columns[i];
        consider(by_groups(kernels_.groups_by_row[i], columns, group_cost(pitch, columns)));
      }
    }
    return best;
  }

  /// Returns the scheme that goes pixel by pixel, for a layer with one channel and one filter in
  /// each group.
  [[gnu::cold, gnu::noinline]] [[nodiscard]] DepthwiseScheme by_pixel() const {
    const double live_taps = live(geometry_.y) * live(geometry_.x);
    const bool weights_stay = taps() * real(geometry_.filters()) * 4 <= real(caches().l1_bytes) / 2;
    return direct(
        kernels_.depthwise_by_pixel, 1, 1,
        (weights_stay ? 2.6 : 3.4) * live_taps + 4 + (8 * live_taps + 60) / real(vectors_));
  }

 private:
  /// The target cost of a job's tile, which should take a few microseconds.
  static constexpr double tile_cost = 12'000;

  [[nodiscard]] bool is_plain() const {
    return geometry_.group_channels == 1 && geometry_.group_filters == 1;
  }

  /// True if a block of a row uses each value so seldom that its loads set the pace, and they fall
  /// into a few sets of L1. Going pixel by pixel is then a fifth faster (Zen 5).
  [[nodiscard]] bool has_crowded_rows(int64_t tap_step) const {
    return geometry_.x.taps <= 2 * tap_step && geometry_.channels() % 128 == 0;
  }

  /// True if the kernels that load whole vectors unless masks are free stay within each pixel.
  [[nodiscard]] bool loads_safely() const {
    return kernels_.gemm.masks_are_free || geometry_.filters() % lanes_ == 0;
  }

  /// Of the ways in which `groups_by_row` reads, only that for groups that fill vectors is
  /// unmasked.
  [[nodiscard]] bool suits_groups_by_row() const {
    return (geometry_.x.taps == 1 || geometry_.x.taps == 3) &&
           geometry_.group_channels <= most_row_group_channels &&
           (loads_safely() || !groups_fill_vectors(geometry_, lanes_));
  }

  /// Returns the cost of one channel of one kernel row in `groups_by_row`, for a pixel that brings
  /// so many new `positions`. Its multiply-adds compete with its loads and permutations (Zen 5).
  [[nodiscard]] double group_channel_cost(double positions) const {
    const double taps = real(geometry_.x.taps);
    const bool has_one_group_a_vector =
        geometry_.group_filters % lanes_ == 0 || geometry_.group_channels >= lanes_;
    if (has_one_group_a_vector) return std::max(taps, 1.3 * positions) + 0.1 * positions;
    if (groups_fill_vectors(geometry_, lanes_)) return taps + 0.4 * positions;
    return std::max(taps + 0.6 * positions, 2.2 * positions);
  }

  /// Returns the cost of one vector of one pixel in `groups_by_row`.
  [[nodiscard]] double group_cost(int64_t pitch, int columns) const {
    const double positions = real(pitch) + real(geometry_.x.taps - pitch) / columns;
    const double row =
        real(geometry_.group_channels) * group_channel_cost(positions) + real(2 * pitch);
    // Each partial vector has at least one of the spare lanes, which bounds their number.
    const int64_t partial_vectors = std::min(vectors_ * lanes_ - geometry_.filters(), vectors_);
    const double partial_store =
        kernels_.gemm.masks_are_free ? 0 : 12 * real(partial_vectors) / real(vectors_);
    return 1.15 * live(geometry_.y) * row + 8 + partial_store;
  }

  [[nodiscard]] double taps() const { return real(geometry_.y.taps * geometry_.x.taps); }

  [[nodiscard]] static double live(const ConvAxis& axis) {
    return real(axis.live_taps(axis.outputs / 2).size());
  }

  [[nodiscard]] static int64_t at_least_one(double count) {
    return static_cast<int64_t>(std::clamp(count, 1.0, 1e6));
  }

  [[nodiscard]] bool suits_3x3() const {
    const auto suits = [](const ConvAxis& axis) {
      return axis.taps == 3 && axis.dilation % axis.stride == 0;
    };
    return kernels_.depthwise_3x3 != nullptr && suits(geometry_.y) && suits(geometry_.x) &&
           (kernels_.gemm.masks_are_free || geometry_.filters() >= lanes_);
  }

  /// Returns a scheme for a kernel that reads the input in place. Its tiles take whole rows where
  /// those are short, and as many of them as reach `tile_cost`.
  [[gnu::cold, gnu::noinline]] [[nodiscard]] DepthwiseScheme direct(DepthwiseKernel kernel,
                                                                    int64_t block_rows,
                                                                    int64_t block_columns,
                                                                    double vector_cost) const {
    const double pixel_cost = vector_cost * real(vectors_);
    const DepthwiseAxis x{geometry_.x, block_columns, 128};
    const DepthwiseAxis y{geometry_.y, block_rows,
                          at_least_one(tile_cost / pixel_cost / real(x.tile_outputs()))};
    return {kernel, y, x, vectors_, pixel_cost * real(y.computed_outputs() * x.computed_outputs())};
  }

  /// Returns `direct`'s scheme for a kernel that takes groups. Those have more weights, so a tile
  /// has only as many filters as stay in L1, and rows enough to use them a few times.
  [[gnu::cold, gnu::noinline]] [[nodiscard]] DepthwiseScheme by_groups(DepthwiseKernel kernel,
                                                                       int64_t block_columns,
                                                                       double vector_cost) const {
    DepthwiseScheme scheme = direct(kernel, 1, block_columns, vector_cost);
    const double vector_bytes = taps() * real(geometry_.group_channels * lanes_) * sizeof(float);
    const int64_t fitting =
        round_up(at_least_one(real(caches().l1_bytes) / 2 / vector_bytes), 16 / lanes_);
    if (2 * fitting > vectors_) return scheme;
    const double row_cost = vector_cost * real(fitting * scheme.x.tile_outputs());
    scheme.y = {geometry_.y, 1, at_least_one(4 * tile_cost / row_cost)};
    scheme.tile_vectors = fitting;
    return scheme;
  }

  /// Returns a cost factor for conflict misses. Each cache line maps to one set of L1, so pixels
  /// that lie a multiple of the cache's period apart evict each other.
  [[nodiscard]] double crowding() const {
    const int64_t bytes = geometry_.channels() * geometry_.x.dilation * 4;
    return bytes % 4096 == 0 ? 2.5 : bytes % 2048 == 0 ? 1.6 : 1;
  }

  [[gnu::cold]] [[nodiscard]] DepthwiseScheme staged() const {
    const int64_t depth = geometry_.group_channels;
    const int64_t budget = caches().l1_bytes * 7 / 8 / int64_t{sizeof(float)};
    // Stage planes for at least a cache line of filters, and of four where they fit. If the layer
    // has fewer, or just one row, the tile grows along the rows instead.
    const DepthwiseAxis y{geometry_.y, 1,
                          std::max<int64_t>(8 / LatticeTiling{geometry_.y, 1}.tap_step(), 1)};
    const int64_t wanted = std::min(vectors_, ceil_div(64, lanes_ * depth));
    const int64_t columns = budget / (wanted * depth * lanes_ * y.most_positions());
    const int64_t pitch = DepthwiseAxis{geometry_.x, 1, 1}.pitch();
    const int64_t blocks = ((columns - geometry_.x.taps) / pitch + 1) / staged_block_columns;
    const DepthwiseAxis x{geometry_.x, staged_block_columns,
                          std::clamp<int64_t>(blocks, 1, 16) * staged_block_columns};
    const int64_t positions = y.most_positions() * x.most_positions();
    const int64_t plane = (ceil_div(positions * lanes_, 16) | 1) * 16;  // an odd number of lines
    const int64_t line = ceil_div(16, lanes_);
    const int64_t staged =
        std::min(vectors_, std::clamp(budget / (plane * depth) / line * line, line, 8 * line));

    const double copy_cost = !is_plain() ? 6 : lanes_ == 16 ? 9 : 4.5;
    const double staging = real(y.tiles() * x.tiles() * positions * depth) * copy_cost;
    const double cost = staging + real(y.computed_outputs() * x.computed_outputs()) *
                                      (real(depth) * (1.1 * taps() + real(geometry_.y.taps)) + 5);
    const double group_cost = cost * real(staged) / real(y.tiles() * x.tiles());
    return {.kernel = kernels_.depthwise_staged,
            .y = y,
            .x = x,
            .tile_vectors = staged * at_least_one(tile_cost / group_cost),
            .cost = cost * real(vectors_),
            .staged_vectors = staged,
            .plane_floats = plane,
            .stage_floats = staged * depth * plane};
  }

  const ConvKernels& kernels_;
  const ConvGeometry& geometry_;
  int64_t lanes_;
  int64_t vectors_;
};

}  // namespace sennit::detail
