// The two baselines of the MEC paper. Both lower one image at a time on all threads, and leave the
// products to OpenBLAS, one call for each thread: its own threading can deadlock on this runtime.

#include <omp.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include <cblas.h>

#include "conv/contender.hpp"

namespace sennit::bench {
namespace {

using std::int64_t;

class Lowering {
 public:
  explicit Lowering(const Problem& problem)
      : problem_(problem),
        shape_(problem.shape),
        rows_(shape_.output_height()),
        columns_(shape_.output_width()),
        padded_rows_(shape_.padding.top + shape_.height + shape_.padding.bottom),
        run_(shape_.kernel.width * shape_.channels),
        depth_(shape_.kernel.height * run_) {}

  /// A 1x1 layer at stride 1 is a product as it stands.
  [[nodiscard]] int64_t im2col_floats() const {
    const bool plain =
        depth_ == shape_.channels && shape_.stride == Extent2d{} && shape_.padding == Padding2d{};
    return plain ? 0 : rows_ * columns_ * depth_;
  }
  [[nodiscard]] int64_t mec_floats() const { return columns_ * padded_rows_ * run_; }

  /// L[y, x, i, :] = I[y * stride + i, x * stride ..., :], and one product.
  void im2col(int64_t image, float* lowered) const {
    const int64_t pixels = rows_ * columns_;
    const bool lowers = im2col_floats() > 0;
    const float* a = lowers ? lowered : input(image);
#pragma omp parallel
    {
#pragma omp for
      for (int64_t pixel = 0; pixel < (lowers ? pixels : 0); ++pixel) {
        for (int64_t i = 0; i < shape_.kernel.height; ++i) {
          copy_run(image, pixel / columns_ * shape_.stride.height + i, pixel % columns_,
                   lowered + pixel * depth_ + i * run_);
        }
      }
      // Each thread takes a part of the product's longer side.
      const bool by_rows = pixels >= shape_.filters;
      const detail::Range part = detail::share(by_rows ? pixels : shape_.filters,
                                               omp_get_num_threads(), omp_get_thread_num());
      const detail::Range rows = by_rows ? part : detail::Range{0, pixels};
      multiply(rows.size(), a + rows.begin * depth_, depth_,
               output(image) + rows.begin * shape_.filters,
               by_rows ? detail::Range{0, shape_.filters} : part);
    }
  }

  /// L[x, h, :] = I[h, x * stride ..., :], and a product for each output row over a part of L.
  void mec(int64_t image, float* lowered) const {
#pragma omp parallel
    {
#pragma omp for
      for (int64_t x = 0; x < columns_; ++x) {
        for (int64_t h = 0; h < padded_rows_; ++h) {
          copy_run(image, h, x, lowered + (x * padded_rows_ + h) * run_);
        }
      }
#pragma omp for
      for (int64_t y = 0; y < rows_; ++y) {
        multiply(columns_, lowered + y * shape_.stride.height * run_, padded_rows_ * run_,
                 output(image) + y * columns_ * shape_.filters, {0, shape_.filters});
      }
    }
  }

 private:
  [[nodiscard]] const float* input(int64_t image) const {
    return problem_.input.data() + image * shape_.height * shape_.width * shape_.channels;
  }
  [[nodiscard]] float* output(int64_t image) const {
    return problem_.output.data() + image * rows_ * columns_ * shape_.filters;
  }

  /// The part of a padded input row that lies under output column `x`. The padding's places in L
  /// are never written, and stay zero.
  void copy_run(int64_t image, int64_t padded_row, int64_t x, float* to) const {
    const int64_t row = padded_row - shape_.padding.top;
    const int64_t left = x * shape_.stride.width - shape_.padding.left;
    const int64_t begin = std::max<int64_t>(left, 0);
    const int64_t end = std::min(left + shape_.kernel.width, shape_.width);
    if (row < 0 || row >= shape_.height || begin >= end) return;
    std::copy_n(input(image) + (row * shape_.width + begin) * shape_.channels,
                (end - begin) * shape_.channels, to + (begin - left) * shape_.channels);
  }

  void multiply(int64_t rows, const float* a, int64_t a_stride, float* c,
                detail::Range filters) const {
    for (int64_t row = 0; row < rows; ++row) {
      std::copy_n(problem_.bias.data() + filters.begin, filters.size(),
                  c + row * shape_.filters + filters.begin);
    }
    const auto stride = static_cast<blasint>(shape_.filters);
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, static_cast<blasint>(rows),
                static_cast<blasint>(filters.size()), static_cast<blasint>(depth_), 1, a,
                static_cast<blasint>(a_stride), problem_.weights.data() + filters.begin, stride, 1,
                c + filters.begin, stride);
  }

  Problem problem_;
  Conv2dShape shape_;
  int64_t rows_;
  int64_t columns_;
  int64_t padded_rows_;
  int64_t run_;
  int64_t depth_;
};

}  // namespace

std::vector<Contender> blas_contenders(const Problem& problem) {
  if (problem.shape.groups > 1 || problem.shape.dilation != Extent2d{}) return {};
  omp_set_num_threads(problem.threads);
  const Lowering lowering{problem};
  const auto contender = [&](const char* name, int64_t floats, auto method) {
    const auto lowered = std::make_shared<std::vector<float>>(static_cast<std::size_t>(floats));
    return Contender{.name = name,
                     .detail = openblas_get_corename(),
                     .workspace_bytes = floats * int64_t{sizeof(float)},
                     .run = [=, batch = problem.shape.batch] {
                       for (int64_t image = 0; image < batch; ++image) {
                         (lowering.*method)(image, lowered->data());
                       }
                     }};
  };
  return {contender("im2col", lowering.im2col_floats(), &Lowering::im2col),
          contender("paper_mec", lowering.mec_floats(), &Lowering::mec)};
}

std::string blas_version() {
  const std::string config = openblas_get_config();
  return config.substr(0, config.find(' ', config.find(' ') + 1)) + " (" + openblas_get_corename() +
         " kernels)";
}

}  // namespace sennit::bench
