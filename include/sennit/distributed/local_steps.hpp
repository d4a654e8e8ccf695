#pragma once

// A worker's computation in one round.

#include <algorithm>
#include <functional>
#include <span>
#include <utility>
#include <vector>

#include <sennit/distributed/lockstep.hpp>
#include <sennit/distributed/options.hpp>
#include <sennit/train/data_set.hpp>

namespace sennit::detail {

class LocalSteps {
 public:
  LocalSteps(int rank, Trainer& trainer, const DataSet& data, const WorkerOptions& options)
      : rank_(rank),
        trainer_(trainer),
        session_(session_of(trainer)),
        data_(data),
        options_(options) {}

  /// Returns the gradient of the round's one batch at the weights `start`.
  Sum measure_gradient(const Orders& orders, const std::vector<float>& start) {
    require_intact(server_rank, orders.shards.size() <= 1);
    write_weights_of(start, session_);
    WorkerReport report{rank_};
    std::vector<float> values(start.size());
    for (const Shard& shard : orders.shards)
      step(shard, report,
           [&](const Inputs& batch) { return take_gradient(trainer_, batch, values); });
    report.weight = static_cast<double>(report.samples);
    if (report.samples > 0 && orders.partition_size > 0) report.weight = orders.partition_size;
    scale_values(values, static_cast<float>(report.weight));
    return {{report}, std::move(values)};
  }

  /// Takes a step on each shard from the weights `start`, as long as `goes_on()` says so after
  /// each, and returns the change.
  Sum take_steps(const Orders& orders, const std::vector<float>& start,
                 const std::function<bool()>& goes_on) {
    write_weights_of(start, session_);
    trainer_.set_learning_rate(orders.learning_rate);
    WorkerReport report{rank_};
    for (const Shard& shard : orders.shards) {
      step(shard, report, [&](const Inputs& batch) { return trainer_.step(batch); });
      if (!goes_on()) break;
    }
    std::vector<float> values = read_weights_of(session_);
    report.weight = static_cast<double>(report.samples);
    blend(std::span{values}.first(to_size(session_.state.trained)), 1, start, -1);
    scale_values(values, static_cast<float>(report.weight));
    if (!all_finite(values)) {
      std::ranges::fill(values, 0.0F);
      write_optimiser(std::vector<float>(optimiser_floats(session_)), session_);
      report = {report.worker, 0, 0, std::ssize(report.times), report.times};
    }
    return {{report}, std::move(values)};
  }

 private:
  /// Gives the shard's batch to `train`, and adds the outcome to the report.
  void step(const Shard& shard, WorkerReport& report,
            const std::function<UpdateReport(const Inputs& batch)>& train) {
    const Stopwatch watch;
    const int64_t count = std::ssize(shard.items);
    for (const int64_t item : shard.items) {
      if (to_size(item) >= data_.lengths.size())
        fail({"it is to take item ", item, ", but has none."});
    }
    const std::vector<Tensor> batch = data_.batch(shard.items);
    session_.progress.batches = shard.number;
    const UpdateReport result = train(std::vector<TensorRef>(batch.begin(), batch.end()));
    if (result.skipped) {
      ++report.skipped_steps;
    } else {
      report.samples += count;
      report.loss += static_cast<double>(result.loss) * static_cast<double>(count);
    }
    report.times.push_back(options_.pace ? options_.pace(watch(), count) : watch());
    require_time({"WorkerOptions", "the result of pace"}, report.times.back());
  }

  int rank_;
  Trainer& trainer_;
  TrainingSession& session_;
  const DataSet& data_;
  const WorkerOptions& options_;
};

}  // namespace sennit::detail
