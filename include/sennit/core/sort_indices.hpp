#pragma once

// One sort for all code that runs once. Each instance of a standard sort takes a noticeable time to
// compile, and the planner sorts in a dozen places.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

namespace sennit::detail {

/// Returns the numbers from 0 to `count - 1`.
inline std::vector<std::size_t> indices_below(std::size_t count) {
  std::vector<std::size_t> indices(count);
  for (std::size_t i = 0; i < count; ++i) indices[i] = i;
  return indices;
}

/// `keys` has a key for each entry of `indices`.
[[gnu::noinline]] inline void sort_by_keys(std::vector<std::size_t>& indices,
                                           const std::vector<std::int64_t>& keys) {
  std::vector<std::size_t> places = indices_below(indices.size());
  std::sort(places.begin(), places.end(), [&](std::size_t a, std::size_t b) {
    return keys[a] != keys[b] ? keys[a] < keys[b] : a < b;
  });
  for (std::size_t& place : places) place = indices[place];
  indices = std::move(places);
}

/// Sorts `indices` by rising `key(index)`, which is cast to an integer. The sort is stable.
template <class KeyOf>
void sort_indices(std::vector<std::size_t>& indices, const KeyOf& key) {
  if (indices.size() < 2) return;
  std::vector<std::int64_t> keys(indices.size());
  for (std::size_t i = 0; i < keys.size(); ++i)
    keys[i] = static_cast<std::int64_t>(key(indices[i]));
  sort_by_keys(indices, keys);
}

}  // namespace sennit::detail
