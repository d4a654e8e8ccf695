#pragma once

#include <filesystem>
#include <fstream>
#include <iterator>
#include <string>

#include <sennit/os/cpus.hpp>

namespace sennit::test {

namespace fs = std::filesystem;

inline std::string contents(const fs::path& path) {
  std::ifstream file{path, std::ios::binary};
  return {std::istreambuf_iterator<char>{file}, {}};
}

struct TemporaryFolder {
  fs::path path =
      fs::temp_directory_path() / ("sennit-test-" + std::to_string(detail::os::process_id()));
  TemporaryFolder() { fs::create_directory(path); }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    fs::remove_all(path, ignored);
  }
};

}  // namespace sennit::test
