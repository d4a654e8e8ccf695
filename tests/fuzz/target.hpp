#pragma once

#include <cstdio>
#include <cstdlib>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <sennit/core.hpp>

#include "support/files.hpp"

namespace sennit::fuzz {

namespace fs = std::filesystem;

using Seeds = std::vector<std::string>;

/// One reader of untrusted bytes. It may throw `Error`; any other exception is a finding.
struct Target {
  std::string_view name;
  void (*read)(std::string_view input);
  Seeds (*seeds)();
  bool is_text = false;  ///< True if its numbers are written in decimal.
};

std::vector<Target> file_targets();
std::vector<Target> model_targets();
std::vector<Target> operator_targets();
std::vector<Target> stored_targets();
std::vector<Target> message_targets();

Seeds onnx_seeds();

/// A larger one throws `std::bad_alloc`. No input here is a hundredth of it.
inline constexpr std::size_t largest_allocation = 64 << 20;

inline std::span<const std::byte> bytes_of(std::string_view input) {
  return std::as_bytes(std::span{input});
}

inline void require(bool holds, const char* law) {
  if (holds) return;
  static_cast<void>(std::fprintf(stderr, "It does not hold that %s.\n", law));
  std::abort();
}

inline const fs::path& scratch_file() {
  static const test::TemporaryFolder folder;
  static const fs::path path = folder.path / "file";
  return path;
}

/// For readers that take only a path.
inline const fs::path& as_file(std::string_view input) {
  std::ofstream{scratch_file(), std::ios::binary} << input;
  return scratch_file();
}

/// What `write` puts at the path that it is given.
std::string written(const auto& write) {
  write(scratch_file());
  return test::contents(scratch_file());
}

/// The files that the tests keep, with that ending.
inline Seeds samples(const char* folder, const char* extension) {
  Seeds all;
  for (const fs::path& path : fs::directory_iterator{fs::path{SENNIT_TEST_SOURCE_DIR} / folder}) {
    if (path.extension() == extension) all.push_back(test::contents(path));
  }
  return all;
}

}  // namespace sennit::fuzz
