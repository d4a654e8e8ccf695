#pragma once

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <stdexcept>
#include <string>

/// Keeps other programs that take this lock from writing to a folder at the same time. It ends with
/// the object or the process. A folder that does not exist, or whose file system has no locks, is
/// not protected.
class FolderLock {
 public:
  /// If another process has the lock, it throws, and names `option` as the way out.
  FolderLock(const std::filesystem::path& folder, const std::string& option) : FolderLock(folder) {
    if (flock(descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
      throw std::runtime_error(folder.string() + " is in use by another process; wait for that " +
                               "to end, or pass another " + option + '.');
  }
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock() { close(descriptor_); }

 private:
  explicit FolderLock(const std::filesystem::path& folder)
      : descriptor_(open((folder / ".").c_str(), O_RDONLY | O_CLOEXEC)) {}

  int descriptor_;
};
