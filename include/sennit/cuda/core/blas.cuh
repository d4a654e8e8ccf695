#pragma once

#include <cublas_v2.h>
#include <cuda.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include <sennit/core/error.hpp>
#include <sennit/core/sizes.hpp>
#include <sennit/cuda/core/check.cuh>
#include <sennit/cuda/core/device.cuh>
#include <sennit/cuda/core/memory.cuh>

namespace sennit::detail::gpu {

/// Matrices that are stored by rows. Both steps count values. A `batch_step` of 0 shares one matrix
/// among all products.
template <class T>
struct BlasMatrices {
  T* data;
  int row_step;
  int64_t batch_step = 0;
};

/// Describes `count` matrix products. Each result is [rows, columns] in fp32, summed over `depth`.
struct Gemm {
  enum class Form {
    a_bt,  ///< a is [rows, depth] and b is [columns, depth], as in a layer.
    at_b,  ///< a is [depth, rows] and b is [depth, columns], as in a weight gradient.
    a_b,
    at_bt,
  };

  Form form;
  cudaDataType_t type;  ///< The element type of a and b.
  int rows;
  int columns;
  int depth;
  BlasMatrices<const void> a;
  BlasMatrices<const void> b;
  BlasMatrices<float> c;
  int count = 1;
  bool accumulate = false;
  bool in_tf32 = false;  ///< True if operands of fp32 are rounded to TF32.
};

inline void check(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  static_cast<void>(cudaGetLastError());
  const bool lacks_memory = status == CUBLAS_STATUS_ALLOC_FAILED;
  fail(lacks_memory ? ErrorCode::out_of_memory : ErrorCode::device,
       {"CUDA: ", lacks_memory ? "out of device memory" : "an error", " in cuBLAS (",
        cublasGetStatusName(status), ")."});
}

/// A cuBLAS handle borrowed from a process-wide pool. `cublasDestroy` waits for the whole device,
/// which would invalidate every capture under way, so a handle is never destroyed, but kept for the
/// next borrower.
class BlasHandle {
 public:
  BlasHandle() {
    const std::scoped_lock lock{pool().mutex};
    shelf_ = &pool().shelves[driver_context_id()];
    shelf_->idle.reserve(shelf_->made + 1);  // so that giving a handle back cannot fail
    if (shelf_->idle.empty()) {
      const RelaxedCapture relaxed;
      check(cublasCreate(&handle_));
      ++shelf_->made;
    } else {
      handle_ = shelf_->idle.back();
      shelf_->idle.pop_back();
    }
  }
  BlasHandle(const BlasHandle&) = delete;
  BlasHandle& operator=(const BlasHandle&) = delete;

  ~BlasHandle() {
    const std::scoped_lock lock{pool().mutex};
    shelf_->idle.push_back(handle_);
  }

  [[nodiscard]] cublasHandle_t get() const { return handle_; }

 private:
  struct Shelf {
    std::vector<cublasHandle_t> idle;
    std::size_t made = 0;
  };

  struct Pool {
    std::mutex mutex;
    std::map<unsigned long long, Shelf> shelves;
  };

  static Pool& pool() {
    static auto& all = *new Pool;  // never destroyed, since a static context may outlive it
    return all;
  }

  /// Returns the id of the driver's current context. A handle belongs to the driver's context: each
  /// device has one, and `cudaDeviceReset` replaces it. `cuCtxGetId` is looked up at run time, so
  /// that programs need not link the driver's library.
  static unsigned long long driver_context_id() {
    void* function = nullptr;
    check(cudaGetDriverEntryPointByVersion("cuCtxGetId", &function, 12000, cudaEnableDefault,
                                           nullptr),
          "looking up cuCtxGetId");
    unsigned long long id = 0;
    if (function == nullptr ||
        reinterpret_cast<decltype(&cuCtxGetId)>(function)(nullptr, &id) != CUDA_SUCCESS)
      fail(ErrorCode::device,
           {"CUDA: the driver does not tell its current context (cuCtxGetId failed)."});
    return id;
  }

  Shelf* shelf_ = nullptr;
  cublasHandle_t handle_ = nullptr;
};

/// cuBLAS on one stream. It has a workspace of its own, since cuBLAS would otherwise allocate one
/// inside each graph that captures it.
class Blas {
 public:
  static constexpr int64_t most_workspace_bytes = 32 << 20;

  Blas(const Device& device, cudaStream_t stream)
      : workspace_(device.capability >= 90 ? most_workspace_bytes : 4 << 20, "cuBLAS") {
    check(cublasSetStream(handle_.get(), stream));  // first, since it resets the workspace
    check(cublasSetWorkspace(handle_.get(), workspace_.data(), to_size(workspace_.bytes())));
  }

  /// Enqueues the products. cuBLAS's manual forbids a batch's stride of 0. Products that share a
  /// matrix therefore become one taller product where their rows allow it, and otherwise a call
  /// each.
  void multiply(const Gemm& gemm) const {
    if (gemm.count == 1 || (gemm.a.batch_step != 0 && gemm.b.batch_step != 0)) return call(gemm);
    if (const std::optional<Gemm> tall = stacked(gemm)) return call(*tall);
    const int64_t value_bytes = gemm.type == CUDA_R_32F ? 4 : 2;
    for (int index = 0; index < gemm.count; ++index) {
      Gemm one = gemm;
      one.count = 1;
      one.a.data =
          static_cast<const std::byte*>(gemm.a.data) + index * gemm.a.batch_step * value_bytes;
      one.b.data =
          static_cast<const std::byte*>(gemm.b.data) + index * gemm.b.batch_step * value_bytes;
      one.c.data += index * gemm.c.batch_step;
      call(one);
    }
  }

 private:
  /// Returns the batch as one taller product, if its products share b, and the rows of all a and of
  /// all c are evenly spaced.
  static std::optional<Gemm> stacked(Gemm gemm) {
    const auto stack = [&](auto& matrices, int row_values) {
      const int64_t step = gemm.rows == 1 ? matrices.batch_step : matrices.row_step;
      matrices.row_step = static_cast<int>(step);
      return matrices.batch_step == gemm.rows * step && step >= row_values && step <= INT32_MAX;
    };
    const bool a_by_rows = gemm.form == Gemm::Form::a_b || gemm.form == Gemm::Form::a_bt;
    if (gemm.b.batch_step != 0 || !a_by_rows || int64_t{gemm.rows} * gemm.count > INT32_MAX ||
        !stack(gemm.a, gemm.depth) || !stack(gemm.c, gemm.columns))
      return std::nullopt;
    gemm.rows *= gemm.count;
    gemm.count = 1;
    return gemm;
  }

  void call(const Gemm& gemm) const {
    // cuBLAS stores by columns, so it is asked for the transpose: b before a.
    using enum Gemm::Form;
    const cublasOperation_t on_b =
        gemm.form == a_bt || gemm.form == at_bt ? CUBLAS_OP_T : CUBLAS_OP_N;
    const cublasOperation_t on_a =
        gemm.form == at_b || gemm.form == at_bt ? CUBLAS_OP_T : CUBLAS_OP_N;
    const float one = 1;
    const float kept = gemm.accumulate ? 1 : 0;
    const auto& [form, type, rows, columns, depth, a, b, c, count, accumulate, in_tf32] = gemm;
    const cublasComputeType_t compute = in_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
    check(count == 1
              ? cublasGemmEx(handle_.get(), on_b, on_a, columns, rows, depth, &one, b.data, type,
                             b.row_step, a.data, type, a.row_step, &kept, c.data, CUDA_R_32F,
                             c.row_step, compute, CUBLAS_GEMM_DEFAULT)
              : cublasGemmStridedBatchedEx(
                    handle_.get(), on_b, on_a, columns, rows, depth, &one, b.data, type, b.row_step,
                    b.batch_step, a.data, type, a.row_step, a.batch_step, &kept, c.data, CUDA_R_32F,
                    c.row_step, c.batch_step, count, compute, CUBLAS_GEMM_DEFAULT));
  }

  Memory workspace_;  ///< Declared first, since allocating makes the driver's context current.
  BlasHandle handle_;
};

}  // namespace sennit::detail::gpu
