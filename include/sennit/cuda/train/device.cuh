#pragma once

#include <memory>
#include <numeric>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <sennit/cuda/exec/device_run.cuh>
#include <sennit/cuda/train/flat_passes.cuh>
#include <sennit/cuda/train/kernels.cuh>
#include <sennit/cuda/train/policies.cuh>
#include <sennit/cuda/train/queue.cuh>

namespace sennit::detail::gpu {

class GpuDevice final : public TrainingDevice {
 public:
  GpuDevice(cuda::Context& context, const TrainOptions& options, GpuPolicies policies)
      : setting_{context, options.memory_reuse, {}, std::move(policies)} {
    for (const CustomOperator& one : options.operators) setting_.own_operators.push_back(one.name);
  }

  [[nodiscard]] Target target() override {
    return {setting_.policies.is_serial, std::make_shared<TrainingKernels>(setting_.reuse)};
  }
  [[nodiscard]] bool is_host() const override { return false; }
  [[nodiscard]] bool multiplies_in(WeightFormat format) const override {
    return !is_integer(format);
  }

  std::shared_ptr<float> allocate(int64_t count) override {
    const auto claim = enter();
    const auto memory = std::make_shared<Memory>(4 * count, "a trainer");
    clear(stream(), memory->data<float>(), count);
    return {memory, memory->data<float>()};
  }

  void copy(const float* from, float* to, int64_t count) override {
    const auto claim = enter();
    gpu::copy(stream(), from, to, count);
    setting_.context.synchronize();
  }

  void run(Execution& execution, Recorder* recorder) override {
    const auto claim = enter();
    if (!execution.on_device)
      execution.on_device = std::make_shared<DeviceRun>(execution, stream(),
                                                        setting_.policies.deal_out, setting_.pool);
    static_cast<DeviceRun*>(execution.on_device.get())->run(setting_.context, cpu_, recorder);
  }

  double sum_of_squares(const float* values, int64_t count) override {
    const auto claim = enter();
    return sum_of_parts(SumSquares::parts(count), [&, this](double* sums) {
      SumSquares{values, count, sums}.enqueue(stream());
    });
  }

  void scale(const float* from, float factor, bool adds, float* to, int64_t count) override {
    const auto claim = enter();
    for_each(stream(), count, Scale{from, factor, adds, to});
  }

  void round(WeightFormat format, const float* from, float* to, int64_t rows,
             int64_t depth) override {
    const auto claim = enter();
    const Rounding rounding{format, from, to, rows, depth};
    rounding.enqueue(stream(), resources_of(setting_.context).workspace(rounding.scratch_bytes()));
  }

  bool update(const FlatUpdate& update) override {
    const auto claim = enter();
    const auto enqueue = [&, this](double* excesses) {
      setting_.policies.update(stream(), update, excesses, nullptr);
    };
    return sum_of_parts(ceil_div(update.count, update_part_values), enqueue) == 0;
  }

  void multiply(const GeneralProduct& p) override {
    const auto claim = enter();
    using enum Gemm::Form;
    const bool a_by_rows = p.a.column_step == 1;
    const bool b_by_rows = p.b.column_step == 1;
    resources_of(setting_.context)
        .blas()
        .multiply(
            {a_by_rows ? (b_by_rows ? a_b : a_bt) : (b_by_rows ? at_b : at_bt),
             CUDA_R_32F,
             to_int(p.rows),
             to_int(p.columns),
             to_int(p.depth),
             {p.a.data, to_int(a_by_rows ? std::max(p.a.row_step, p.depth) : p.a.column_step)},
             {p.b.data, to_int(b_by_rows ? std::max(p.b.row_step, p.columns) : p.b.column_step)},
             {p.c.data, to_int(p.c.row_step)},
             1,
             p.addend.data != nullptr});
  }

  StepQueue* queue() override { return &queue_; }

  std::vector<TensorRef> on_host(std::span<const TensorRef> inputs) override {
    std::vector<TensorRef> all{inputs.begin(), inputs.end()};
    for (TensorRef& input : all) {
      const std::span<const std::byte> bytes = input.bytes();
      if (bytes.empty() || !setting_.device.holds({"Trainer", "an input"}, bytes.data())) continue;
      const auto claim = enter();
      setting_.device.require_holds({"Trainer", "an input"}, bytes);
      Tensor values{input.type(), Shape(input.shape().begin(), input.shape().end())};
      gpu::copy(stream(), bytes.data(), values.bytes().data(), std::ssize(bytes));
      setting_.context.synchronize();
      input = {std::string{input.name()}, std::move(values)};
    }
    return all;
  }

 private:
  [[nodiscard]] cudaStream_t stream() const { return setting_.context.stream(); }

  [[nodiscard]] Call enter() const { return setting_.enter(); }

  /// Calls `enqueue(results)`, which has the GPU write one number for each part. Waits, and returns
  /// their sum.
  template <class Enqueue>
  double sum_of_parts(int64_t parts, const Enqueue& enqueue) {
    partials_.resize(to_size(parts));
    auto* results = reinterpret_cast<double*>(resources_of(setting_.context).workspace(8 * parts));
    enqueue(results);
    gpu::copy(stream(), results, partials_.data(), parts);
    setting_.context.synchronize();
    return std::accumulate(partials_.begin(), partials_.end(), 0.0);
  }

  TrainerSetting setting_;
  GpuStepQueue queue_{setting_};
  sennit::Context cpu_;
  std::vector<double> partials_;
};

template <class Made>
std::unique_ptr<TrainingDevice> make_device(cuda::Context& context, const TrainOptions& options,
                                            GpuPolicies policies) {
  return std::make_unique<Made>(context, options, std::move(policies));
}

}  // namespace sennit::detail::gpu
