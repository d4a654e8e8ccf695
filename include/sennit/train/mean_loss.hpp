#pragma once

#include <cstdint>
#include <vector>

#include <sennit/train/batches.hpp>
#include <sennit/train/data_set.hpp>
#include <sennit/train/loss_terms.hpp>
#include <sennit/train/trainer.hpp>

namespace sennit {

/// Returns the loss of a data set in inference mode, as if it were one batch, so `batch` does not
/// change it. Each built-in loss, also among `Heads`, is a mean over all of its unmasked targets,
/// or their sum. Any other formula is taken to be a mean over the items. Throws if there is no
/// target.
[[nodiscard]] inline float mean_loss(Trainer& trainer, const DataSet& data,
                                     std::int64_t batch = 32) {
  detail::TrainingSession& session = detail::session_of(trainer);
  detail::PooledLoss pooled{detail::data_of(session.objective())};
  for (Batches batches{data.lengths, {.size = batch}}; batches.epoch() == 0;) {
    const std::vector<std::int64_t> items = batches.next();
    const std::vector<Tensor> tensors = data.batch(items);
    detail::naming(detail::data_of(session.network).name,
                   [&] { session.evaluate(tensors, items.size(), pooled); });
  }
  if (!pooled.has_targets())
    detail::fail({"mean_loss: every target of the data set is masked, so it has no loss."});
  return static_cast<float>(pooled.value());
}

}  // namespace sennit
