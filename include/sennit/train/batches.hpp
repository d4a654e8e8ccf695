#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <numeric>
#include <span>
#include <string>
#include <vector>

#include <sennit/core/hash.hpp>
#include <sennit/core/random.hpp>
#include <sennit/train/stored_values.hpp>

namespace sennit {

struct BatchOptions {
  std::int64_t size = 32;  ///< The most items in a batch.
  /// The most frames in a batch, padding included, or 0 for no limit. An item that is longer gets a
  /// batch to itself.
  std::int64_t frames = 0;
  bool bucketed = true;  ///< Whether items of about one length go together.
  std::uint64_t seed = 0;
};

/// Cuts a data set into batches of item indices, with each item once in an epoch. Every epoch has
/// different batches in a different order, which depend only on the seed. It can be saved in a
/// checkpoint.
class Batches {
 public:
  /// Batches a data set of `items` items that have no length.
  explicit Batches(std::int64_t items, const BatchOptions& options = {})
      : Batches(std::vector<std::int32_t>(detail::to_size(std::max<std::int64_t>(items, 0)), 1),
                options) {}

  explicit Batches(std::span<const std::int32_t> lengths, const BatchOptions& options = {})
      : lengths_(lengths.begin(), lengths.end()), options_(options) {
    if (lengths.empty()) detail::fail({"Batches: the data set is empty."});
    detail::require_in_range({"Batches", "size"}, options.size, 1);
    detail::require_in_range({"Batches", "frames"}, options.frames, 0);
    if (const auto shortest = std::ranges::min_element(lengths); *shortest < 0)
      detail::fail({"Batches: item ", shortest - lengths.begin(), " has length ", *shortest,
                    ", but must have at least 0."});
    shuffle_epoch();
  }

  /// Returns the item indices of the next batch. After an epoch's last batch the next epoch begins.
  std::vector<std::int64_t> next() {
    const detail::Range mine = cuts_[detail::to_size(position_)];
    std::vector<std::int64_t> items(order_.data() + mine.begin, order_.data() + mine.end);
    if (++position_ == count()) {
      ++epoch_;
      position_ = 0;
      shuffle_epoch();
    }
    return items;
  }

  [[nodiscard]] std::int64_t items() const { return std::ssize(lengths_); }
  /// The number of completed epochs.
  [[nodiscard]] std::int64_t epoch() const { return epoch_; }
  /// `position` is the number of this epoch's batches that `next` has returned, and `count` is the
  /// number that the epoch has.
  [[nodiscard]] std::int64_t position() const { return position_; }
  [[nodiscard]] std::int64_t count() const { return std::ssize(cuts_); }
  /// The completed epochs plus the fraction of the current one, as the time for a schedule.
  [[nodiscard]] double epochs_done() const {
    return static_cast<double>(epoch_) +
           static_cast<double>(position_) / static_cast<double>(count());
  }

  /// The share of this epoch's frames that is padding.
  [[nodiscard]] double padding() const {
    double padded = 0;
    for (const detail::Range& cut : cuts_) {
      const auto items =
          std::span{order_}.subspan(detail::to_size(cut.begin), detail::to_size(cut.size()));
      padded += static_cast<double>(
          cut.size() *
          length(std::ranges::max(items, {}, [&, this](std::int64_t i) { return length(i); })));
    }
    return padded > 0 ? 1 - std::accumulate(lengths_.begin(), lengths_.end(), 0.0) / padded : 0;
  }

  void store(TensorDict& dict) const {
    dict.set("batches/place", std::array{epoch_, position_}, {2});
    dict.set("batches/seed", std::array{options_.seed}, {1});
    for (const auto& [key, value] : settings()) dict.metadata[key] = value;
  }

  /// Restores the position and the seed. Refuses a checkpoint with other options or other lengths.
  void load(const TensorDict& dict) {
    const auto [epoch, position] = detail::stored_values<std::int64_t, 2>(dict, "batches/place");
    for (const auto& [key, value] : settings()) detail::require_setting(dict, key, value);
    detail::require_in_range({"batches/place", "the epoch"}, epoch, 0);
    Batches loaded = *this;
    loaded.options_.seed = detail::stored_values<std::uint64_t, 1>(dict, "batches/seed")[0];
    loaded.epoch_ = epoch;
    loaded.position_ = position;
    loaded.shuffle_epoch();
    if (position < 0 || position >= loaded.count())
      detail::fail({"it stands at batch ", position, ", but the epoch has ", loaded.count(), "."});
    *this = std::move(loaded);
  }

 private:
  [[nodiscard]] std::int64_t length(std::int64_t item) const {
    return lengths_[detail::to_size(item)];
  }

  [[nodiscard]] std::array<std::pair<std::string, std::string>, 5> settings() const {
    detail::Hash hash;
    for (const std::int32_t one : lengths_) hash.add(static_cast<std::uint64_t>(one));
    return {{{"batches.items", std::to_string(lengths_.size())},
             {"batches.hash_of_lengths", std::to_string(hash.value)},
             {"batches.size", std::to_string(options_.size)},
             {"batches.frames", std::to_string(options_.frames)},
             {"batches.bucketed", options_.bucketed ? "true" : "false"}}};
  }

  void shuffle_epoch() {
    detail::Random random{options_.seed, static_cast<std::uint64_t>(epoch_)};
    order_.resize(lengths_.size());
    std::iota(order_.begin(), order_.end(), 0);
    random.shuffle(std::span{order_});
    if (options_.bucketed) {
      // Add up to a sixteenth of noise to each length, or items of a rare length would be batched
      // with the same neighbours in every epoch.
      std::vector<std::int64_t> keys;
      keys.reserve(lengths_.size());
      for (const std::int64_t one : lengths_)
        keys.push_back(one * (4096 + static_cast<std::int64_t>(random.bits() % 256)));
      std::ranges::stable_sort(order_, {},
                               [&](std::int64_t item) { return keys[detail::to_size(item)]; });
    }
    cuts_.assign(1, {});
    std::int64_t longest = 0;
    for (const std::int64_t item : order_) {
      const std::int64_t size = cuts_.back().size();
      longest = std::max(longest, length(item));
      if (size == options_.size ||
          (size > 0 && options_.frames > 0 && (size + 1) * longest > options_.frames)) {
        cuts_.push_back({cuts_.back().end, cuts_.back().end});
        longest = length(item);
      }
      ++cuts_.back().end;
    }
    random.shuffle(std::span{cuts_});
  }

  std::vector<std::int32_t> lengths_;
  BatchOptions options_;
  std::int64_t epoch_ = 0;
  std::int64_t position_ = 0;
  std::vector<std::int64_t> order_;
  std::vector<detail::Range> cuts_;  ///< Each batch's range of `order_`.
};

}  // namespace sennit
