#pragma once

// MNIST's format: two zeros, a type, a rank, each extent in four big-endian bytes, and the values.

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include <sennit/core.hpp>

#include "training/files.hpp"

namespace training {

/// Of bytes.
inline sennit::Array<std::uint8_t> read_idx(const std::filesystem::path& path, std::size_t rank) {
  const std::string bytes = read_bytes(path);
  const std::size_t header = 4 + 4 * rank;
  if (bytes.size() < header ||
      bytes.substr(0, 4) != std::string{'\0', '\0', '\x08', static_cast<char>(rank)})
    refuse(path, "this is no IDX file of bytes with " + std::to_string(rank) + " axes.");
  std::vector<std::int64_t> shape(rank);
  for (std::size_t i = 4; i < header; ++i)
    shape[i / 4 - 1] = shape[i / 4 - 1] * 256 + static_cast<std::uint8_t>(bytes[i]);
  double count = 1;
  std::string extents;
  for (const std::int64_t extent : shape) {
    count *= static_cast<double>(extent);
    extents += (extents.empty() ? "" : " x ") + std::to_string(extent);
  }
  if (count != static_cast<double>(bytes.size() - header))
    refuse(path, "its header promises " + extents + " values, but " +
                     std::to_string(bytes.size() - header) + " follow.");
  if (count == 0) refuse(path, "the set is empty.");
  return {{bytes.begin() + static_cast<std::ptrdiff_t>(header), bytes.end()}, shape};
}

}  // namespace training
