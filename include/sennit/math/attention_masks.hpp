#pragma once

// Finds the keys that a mask hides, and whether leaving them out of attention changes nothing.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <span>

#include <sennit/math/attention_problem.hpp>

namespace sennit::detail {

/// The largest magnitudes in one block of keys and values. They are negative until measured.
struct BlockMagnitudes {
  float key = -1;
  float value = -1;
};

/// Returns the least range that holds all keys that these rows see in the present block.
inline Range keys_seen_by(std::span<const QueryRow> rows) {
  Range all{INT64_MAX, 0};
  for (const QueryRow& row : rows) {
    if (row.seen.begin < row.seen.end)
      all = {std::min(all.begin, row.seen.begin), std::max(all.end, row.seen.end)};
  }
  return all.end > 0 ? all : Range{0, 0};
}

/// The masks of some queries of one key head.
class QueryMasks {
 public:
  /// The keys of one head, cut into blocks of `block_keys`.
  struct Keys {
    int64_t head;
    int64_t block_keys;
    std::span<BlockMagnitudes> blocks;
  };

  /// The rows are ordered by token, and then by head.
  QueryMasks(const AttentionKernels& kernels, const AttentionProblem& problem,
             std::span<QueryRow> rows, const Keys& keys)
      : kernels_(kernels), problem_(problem), rows_(rows), keys_(keys) {}

  /// Lets a finite mask, such as -10,000 or the lowest float, hide keys too. A key's weight is
  /// exactly zero if its bias lies further below the row's largest than any two scores lie apart,
  /// plus the range of the exponential. Only rows with such a mask at one end are searched, since
  /// masks hide a start or an end, and the search would slow other biases.
  void set_floors() {
    const QueryRow* last = nullptr;
    for (QueryRow& row : rows_) {
      if (last != nullptr && have_one_mask(row, *last)) {
        row.floor = last->floor;
      } else if (row.bias != nullptr && row.bounds.size() > 0 &&
                 (is_finite_mask(row.bias[row.bounds.begin]) ||
                  is_finite_mask(row.bias[row.bounds.end - 1]))) {
        const float reach = 2 * largest_score() + 128;
        const float top = kernels_.largest_value(row.bias + row.bounds.begin, row.bounds.size());
        // Within these limits a logit is rounded by less than 1. A floor must be negative.
        if (reach < 1e6F && top > -1e6F) row.floor = std::min(top, 0.0F) - reach;
      }
      last = &row;
    }
  }

  /// Notes which of `keys` each row sees, and returns whether any row misses some.
  bool hide_some(Range keys) {
    bool hides = false;
    const QueryRow* last = nullptr;
    for (QueryRow& row : rows_) {
      if (row.bias == nullptr) {
        row.seen = {std::max(row.bounds.begin, keys.begin), std::min(row.bounds.end, keys.end)};
      } else {
        row.seen = last != nullptr && have_one_mask(row, *last) ? last->seen
                                                                : kernels_.seen_keys(row, keys);
      }
      row.is_open = row.is_open || row.seen.begin < row.seen.end;
      hides = hides || row.seen.begin > keys.begin || row.seen.end < keys.end;
      last = &row;
    }
    return hides;
  }

  /// Returns whether the hidden keys of a block add exactly nothing. They could add a NaN if a
  /// score or a value were not finite.
  bool may_skip(int64_t block) {
    float& value = keys_.blocks[to_size(block)].value;
    if (value < 0)
      value = kernels_.largest_magnitude(problem_.values_of(keys_.head, tokens(block)));
    return std::max({largest_query(), largest_key(block), value}) <= 0x1p40F;
  }

 private:
  static bool have_one_mask(const QueryRow& a, const QueryRow& b) {
    return a.bias == b.bias && a.bounds.begin == b.bounds.begin && a.bounds.end == b.bounds.end;
  }

  static bool is_finite_mask(float bias) { return bias < -1000 && is_finite(bias); }

  [[nodiscard]] Range tokens(int64_t block) const {
    return {block * keys_.block_keys, std::min((block + 1) * keys_.block_keys, problem_.keys)};
  }

  /// Returns the queries' largest magnitude, times the scale if that is above 1.
  float largest_query() {
    if (largest_query_ >= 0) return largest_query_;
    const AttentionProblem& p = problem_;
    for (int64_t r = 0; r < std::min<int64_t>(p.group, std::ssize(rows_)); ++r) {
      const TokenRows head{rows_[to_size(r)].values, p.query.token_step,
                           ceil_div(std::ssize(rows_) - r, p.group), p.width};
      largest_query_ = std::max(largest_query_, kernels_.largest_magnitude(head));
    }
    largest_query_ *= std::max(std::abs(p.scale), 1.0F);
    return largest_query_;
  }

  float largest_key(int64_t block) {
    float& key = keys_.blocks[to_size(block)].key;
    if (key < 0) key = kernels_.largest_magnitude(problem_.keys_of(keys_.head, tokens(block)));
    return key;
  }

  /// Returns a bound on the magnitude of all scores.
  float largest_score() {
    if (largest_score_ >= 0) return largest_score_;
    float key = 0;
    for (int64_t block = 0; block < std::ssize(keys_.blocks); ++block)
      key = std::max(key, largest_key(block));
    const float factor =
        static_cast<float>(problem_.width) * std::min(std::abs(problem_.scale), 1.0F);
    largest_score_ = 1.01F * factor * largest_query() * key;
    return largest_score_;
  }

  const AttentionKernels& kernels_;
  const AttentionProblem& problem_;
  std::span<QueryRow> rows_;
  Keys keys_;
  float largest_query_ = -1;
  float largest_score_ = -1;
};

}  // namespace sennit::detail
