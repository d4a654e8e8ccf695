#pragma once

#include <concepts>
#include <filesystem>
#include <tuple>

#include <sennit/core/naming.hpp>
#include <sennit/io/safetensors.hpp>
#include <sennit/train/stored_values.hpp>

namespace sennit {

/// A part of a checkpoint: `store` adds its state to a dict under names of its own, and `load`
/// restores it. A `load` that throws must leave the part unchanged.
template <class T>
concept Checkpointed =
    requires(T& part, const T& fixed, TensorDict& dict, const TensorDict& saved) {
      fixed.store(dict);
      part.load(saved);
    };

namespace detail {

void add_part(const auto& part, TensorDict& all) {
  TensorDict own;
  part.store(own);
  own.metadata.erase(checksum_key);  // any part may ask for the checksum that the file has anyway
  entries_of(all).merge(entries_of(own));
  all.metadata.merge(own.metadata);
  if (own == TensorDict{}) return;
  fail({"save_checkpoint: two parts store \"",
        own.names().empty() ? own.metadata.begin()->first : own.names()[0],
        "\"; save them to different files."});
}

}  // namespace detail

/// Writes one safetensors file with a trainer, its `Batches`, and whatever else a run needs to go
/// on with the same bits. A file already at `path` stays whole until the new one is on the disk.
template <Checkpointed... Parts>
void save_checkpoint(const std::filesystem::path& path, const Parts&... parts) {
  TensorDict dict;
  detail::checkpoint_format.mark(dict);
  (detail::add_part(parts, dict), ...);
  write_safetensors(path, dict);
}

/// Restores all parts from a checkpoint, or after an error none of them. For that, all parts but
/// the first must be copyable.
template <Checkpointed First, Checkpointed... Others>
  requires(std::copyable<Others> && ...)
void load_checkpoint(const std::filesystem::path& path, First& first, Others&... others) {
  const TensorDict dict = read_safetensors(path);
  detail::naming(detail::os::path_text(path), [&] {
    if (detail::checkpoint_format.version_of(dict) == 0)
      detail::fail(ErrorCode::malformed_file, {"it is no checkpoint of Sennit's."});
    std::tuple<Others...> copies{others...};
    std::apply([&](auto&... copy) { (copy.load(dict), ...); }, copies);
    first.load(dict);
    std::tie(others...) = std::move(copies);
  });
}

}  // namespace sennit
