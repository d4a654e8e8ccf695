// A fake cuBLAS: its two products with fp32 results, and the arguments that its manual refuses.

#include "cuda/emulator/blas.hpp"

#include <cublas_v2.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <utility>
#include <vector>

#include <sennit/core/half.hpp>

#include "cuda/emulator/runtime.hpp"

struct cublasContext {  // NOLINT(readability-identifier-naming)
  cudaStream_t stream = nullptr;
  bool has_workspace = false;
};

namespace sennit::emulator {
namespace {

std::vector<BlasCall> calls;

/// A batch of matrices that are stored by columns.
struct Batch {
  const void* data;
  cudaDataType type;
  int rows;
  int columns;
  int leading;
  std::int64_t stride;

  [[nodiscard]] std::int64_t value_bytes() const { return type == CUDA_R_32F ? 4 : 2; }

  void require_on_device(int count) const {
    const std::int64_t values = (count - 1) * stride + std::int64_t{columns - 1} * leading + rows;
    if (reinterpret_cast<std::uintptr_t>(data) % value_bytes() != 0)
      fault("a matrix for cuBLAS is misaligned");
    if (!is_device_memory(data, values * value_bytes()))
      fault("a matrix for cuBLAS leaves its allocation");
  }

  /// Returns the matrix `index` as floats, with the axis of the depth contiguous.
  [[nodiscard]] std::vector<float> widened(int index, bool depth_is_rows) const {
    std::vector<float> values(std::int64_t{rows} * columns);
    for (std::int64_t j = 0; j < columns; ++j) {
      for (std::int64_t i = 0; i < rows; ++i) {
        const std::int64_t at = index * stride + j * leading + i;
        values[depth_is_rows ? j * rows + i : i * columns + j] =
            type == CUDA_R_32F   ? static_cast<const float*>(data)[at]
            : type == CUDA_R_16F ? float{static_cast<const f16*>(data)[at]}
                                 : float{static_cast<const bf16*>(data)[at]};
      }
    }
    return values;
  }
};

Batch operand(const void* data, cudaDataType type, cublasOperation_t operation, int rows,
              int columns, int leading, std::int64_t stride) {
  return operation == CUBLAS_OP_N ? Batch{data, type, rows, columns, leading, stride}
                                  : Batch{data, type, columns, rows, leading, stride};
}

}  // namespace

std::vector<BlasCall> take_blas_calls() { return std::exchange(calls, {}); }

}  // namespace sennit::emulator

using namespace sennit::emulator;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  if (model().devices == 0 || refuse_if_capturing() != cudaSuccess)
    return CUBLAS_STATUS_NOT_INITIALIZED;
  *handle = new cublasContext;
  ++counters().allocations;
  ++counters().blas_handles;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  cudaDeviceSynchronize();
  delete handle;
  --counters().blas_handles;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  *handle = {stream, false};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void* workspace, std::size_t bytes) {
  if (reinterpret_cast<std::uintptr_t>(workspace) % 256 != 0) return CUBLAS_STATUS_INVALID_VALUE;
  handle->has_workspace = is_device_memory(workspace, static_cast<std::int64_t>(bytes));
  return CUBLAS_STATUS_SUCCESS;
}

const char* cublasGetStatusName(cublasStatus_t status) {
  return status == CUBLAS_STATUS_INVALID_VALUE ? "CUBLAS_STATUS_INVALID_VALUE" : "another status";
}

cublasStatus_t cublasGemmStridedBatchedEx(
    cublasHandle_t handle, cublasOperation_t on_a, cublasOperation_t on_b, int m, int n, int k,
    const void* alpha, const void* a, cudaDataType a_type, int lda, long long a_stride,
    const void* b, cudaDataType b_type, int ldb, long long b_stride, const void* beta, void* c,
    cudaDataType c_type, int ldc, long long c_stride, int count, cublasComputeType_t compute,
    cublasGemmAlgo_t /*algorithm*/) {
  const Batch left = operand(a, a_type, on_a, m, k, lda, a_stride);
  const Batch right = operand(b, b_type, on_b, k, n, ldb, b_stride);
  const Batch result{c, c_type, m, n, ldc, c_stride};
  const bool in_tf32 = compute == CUBLAS_COMPUTE_32F_FAST_TF32 && a_type == CUDA_R_32F;
  if ((compute != CUBLAS_COMPUTE_32F && !in_tf32) || c_type != CUDA_R_32F || a_type != b_type)
    return CUBLAS_STATUS_NOT_SUPPORTED;
  if (a_type == CUDA_R_16BF && model().capability < 80) return CUBLAS_STATUS_ARCH_MISMATCH;
  if (std::min({m, n, k, count}) < 0) return CUBLAS_STATUS_INVALID_VALUE;
  if (std::min({m, n, k, count}) == 0) fault("an empty product is not emulated");
  for (const Batch& batch : {left, right, result}) {
    if (batch.leading < batch.rows) return CUBLAS_STATUS_INVALID_VALUE;
    // The manual says that the offset from one matrix to the next "must not be zero".
    if (count > 1 && batch.stride <= 0) return CUBLAS_STATUS_INVALID_VALUE;
    batch.require_on_device(count);
  }
  if (count > 1 && c_stride < std::int64_t{n - 1} * ldc + m)
    fault("the results of a batch overlap");
  if (!handle->has_workspace && is_capturing(handle->stream))
    fault("cuBLAS would allocate inside the graph");

  calls.push_back({n, m, k, count});
  const float scale = *static_cast<const float*>(alpha);
  const float kept = *static_cast<const float*>(beta);
  const cudaError_t status = enqueue(handle->stream, [=] {
    for (int index = 0; index < count; ++index) {
      std::vector<float> x = left.widened(index, on_a != CUBLAS_OP_N);
      std::vector<float> y = right.widened(index, on_b == CUBLAS_OP_N);
      for (std::vector<float>* values : {&x, &y}) {
        for (float& value : *values) {
          if (in_tf32)
            value = std::bit_cast<float>((std::bit_cast<std::uint32_t>(value) + 0x1000) & ~0x1fffU);
        }
      }
      for (std::int64_t j = 0; j < n; ++j) {
        for (std::int64_t i = 0; i < m; ++i) {
          float sum = 0;
          for (std::int64_t d = 0; d < k; ++d) sum += x[i * k + d] * y[j * k + d];
          float& to = static_cast<float*>(c)[index * c_stride + j * ldc + i];
          to = scale * sum + (kept == 0 ? 0 : kept * to);  // with a beta of 0, c is not read
        }
      }
    }
  });
  return status == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t on_a, cublasOperation_t on_b,
                            int m, int n, int k, const void* alpha, const void* a,
                            cudaDataType a_type, int lda, const void* b, cudaDataType b_type,
                            int ldb, const void* beta, void* c, cudaDataType c_type, int ldc,
                            cublasComputeType_t compute, cublasGemmAlgo_t algorithm) {
  return cublasGemmStridedBatchedEx(handle, on_a, on_b, m, n, k, alpha, a, a_type, lda, 0, b,
                                    b_type, ldb, 0, beta, c, c_type, ldc, 0, 1, compute, algorithm);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
