#pragma once

// MEC (Cho and Brand, ICML 2017). The input is lowered along its width alone:
//
//     L[h, n, x, (j, c)] = input[n, h - padding.top, input_at(x, j), c]
//
// The paper multiplies once for each output row, which for a narrow map or a small batch is a
// product of very few rows. Here the products split the window instead. L is stored in *bands* of
// `stride` values of h, as [band, n, x, h in the band, (j, c)], so that the same rows of all
// windows form one matrix, with a row for each output pixel. One product for each band of the
// window adds to the sums, [y, n, x, f], and the epilogue puts them in order.

#include <cstddef>
#include <cstdint>
#include <vector>

#include <sennit/cuda/conv/plan.cuh>
#include <sennit/cuda/gemm/packing.cuh>

namespace sennit::detail::gpu {

/// The rows in a band: the vertical stride, or all rows if there is only one row of outputs.
inline int mec_band_rows(const ConvSizes& sizes) {
  return sizes.y.outputs == 1 ? sizes.padded_rows() : sizes.y.stride;
}

/// The rows of a window that one product takes. Under dilation they lie apart in L.
inline int mec_taps_at_once(const ConvSizes& sizes) {
  return sizes.y.dilation == 1 ? least(mec_band_rows(sizes), sizes.y.taps) : 1;
}

/// Writes the lowered matrix L. Neighbouring threads write neighbouring pieces of it, and read
/// along a row of the input.
template <class T>
struct LowerByWidth {
  ConvSizes sizes;
  AnyImages<const std::byte> input;
  Divisor band_rows;
  PixelOrder order;  ///< Splits an index into [band, n, x].
  Divisor channels;
  int group;
  Rows lowered;

  SENNIT_DEVICE void operator()(int run, int piece) const {
    const Divisor::Result within = band_rows.divide(run);
    const Pixel place = order[within.quotient];
    const int y = place.image * band_rows.value() + within.remainder - sizes.y.padding;
    // Returns the input address of the piece's value `index`, or null in the padding. Sets `left`
    // to the number of the group's channels from that value on.
    const auto source = [&](int index, int& left) -> const std::byte* {
      const Divisor::Result tap = channels.divide(piece * piece_values<T> + index);
      if (tap.quotient >= sizes.x.taps) return nullptr;
      const int x = sizes.x.input_at(place.x, tap.quotient);
      if (!sizes.y.holds(y) || !sizes.x.holds(x)) return nullptr;
      left = channels.value() - tap.remainder;
      return input.at({place.y, y, x}, group * channels.value() + tap.remainder);
    };
    int left = 0;
    const std::byte* first = source(0, left);
    store(lowered.row(run) + wide(piece, 16),
          left >= piece_values<T> ? operands_from<T, Piece>(input.format, first, left)
                                  : join_all<T>([&](int index) {
                                      const std::byte* value = source(index, left);
                                      return value != nullptr ? operand_from<T>(input.format, value)
                                                              : Bits<T>{};
                                    }));
  }
};

template <class T>
class MecConv final : public ConvPlan {
 public:
  explicit MecConv(const ConvSizes& sizes, bool in_tf32 = false)
      : sizes_(sizes),
        in_tf32_(in_tf32),
        run_values_(to_int(round_up(sizes.x.taps * sizes.group_channels, 8))),
        band_rows_(mec_band_rows(sizes)),
        lowered_rows_(to_int(round_up(sizes.padded_rows(), band_rows_))) {
    checked_count({"Conv2d", "the number of values in a band of MEC's matrix"},
                  wide(band_rows_, run_values_));
  }

  [[nodiscard]] int64_t weight_bytes() const override {
    return bytes_of<Matrix>(format_of<T>, sizes_.filters(), depth());
  }
  [[nodiscard]] int64_t workspace_bytes_per_image() const override {
    return lowered_bytes() + wide(sizes_.y.outputs, sizes_.x.outputs) * sizes_.filters() * 4;
  }

  [[nodiscard]] std::vector<ConvCandidate> candidates(const Device& /*device*/,
                                                      int /*images*/) const override {
    return {{{cuda::ConvAlgorithm::mec}}};
  }

  void reserve(Resources& resources) const override { resources.blas(); }

  void pack(cudaStream_t stream, const float* weights, std::byte* packed) const override {
    const int filters = sizes_.filters();
    gpu::pack<T>(stream,
                 {weights,
                  {filters, filters, 1, 1},
                  {sizes_.x.taps * sizes_.group_channels, run_values_, sizes_.y.taps, filters}},
                 matrix(packed));
  }

  void run(Resources& resources, const ConvLaunch& launch, const ConvCall& call) const override {
    const Axis& y = sizes_.y;
    const int columns = call.images * sizes_.x.outputs;
    const int filters = sizes_.filters();
    const Rows lowered{launch.workspace, wide(run_values_, int{sizeof(T)})};
    auto* sums = reinterpret_cast<float*>(launch.workspace + call.images * lowered_bytes());
    const Matrix weights = matrix(launch.packed);
    const int taps_at_once = mec_taps_at_once(sizes_);
    for (int group = 0; group < sizes_.groups; ++group) {
      for_each(resources.stream(), wide(columns, lowered_rows_), run_values_ / piece_values<T>,
               LowerByWidth<T>{sizes_,
                               call.input,
                               Divisor{band_rows_},
                               {call.images, sizes_.x.outputs},
                               Divisor{sizes_.group_channels},
                               group,
                               lowered});
      const int first_filter = group * sizes_.group_filters;
      for (int tap = 0; tap < y.taps; tap += taps_at_once) {
        const int h = tap * y.dilation;
        resources.blas().multiply(
            {.form = Gemm::Form::a_bt,
             .type = blas_type(format_of<T>),
             .rows = y.outputs * columns,
             .columns = sizes_.group_filters,
             .depth = least(taps_at_once, y.taps - tap) * run_values_,
             .a = {lowered.row(wide(h - h % band_rows_, columns) + h % band_rows_),
                   band_rows_ * run_values_},
             .b = {weights.values.row(first_filter) + tap * lowered.row_bytes, weights.depth},
             .c = {sums + first_filter, filters},
             .accumulate = tap > 0,
             .in_tf32 = in_tf32_});
      }
    }
    finish_sums(resources.stream(), sizes_, call.images, call.epilogue,
                {{sums, wide(sizes_.x.outputs, filters), wide(columns, filters), filters}});
  }

 private:
  [[nodiscard]] int depth() const { return sizes_.y.taps * run_values_; }
  /// The bytes of L for one image and one group.
  [[nodiscard]] int64_t lowered_bytes() const {
    return wide(sizes_.x.outputs, lowered_rows_) * run_values_ * int64_t{sizeof(T)};
  }
  [[nodiscard]] Matrix matrix(std::byte* packed) const {
    return lay_out<Matrix>(packed, format_of<T>, sizes_.filters(), depth());
  }

  ConvSizes sizes_;
  bool in_tf32_;
  /// The number of values (j, c) for one h, padded so that cuBLAS may use its tensor cores.
  int run_values_;
  int band_rows_;
  int lowered_rows_;  ///< The number of values of h, rounded up to whole bands.
};

}  // namespace sennit::detail::gpu
