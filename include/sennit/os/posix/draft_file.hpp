#pragma once

// Replaces a file in one step: the new contents go to a *draft* in the same folder, which is then
// renamed.
//
// On Linux a draft has no name until it is complete, so a killed writer almost never leaves one. A
// draft that needs a name takes the first free one of `.sennit-draft-0`, `.sennit-draft-1`, ...,
// and its writer holds a lock on it. Every write removes the folder's drafts that nobody has
// locked. The names are fixed so that this needs no listing of a folder, which may be huge.

#ifndef _WIN32

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <optional>
#include <string>
#include <system_error>
#include <utility>

#include <sennit/os/posix/file.hpp>

namespace sennit::detail::os {

/// One replacement of the regular file `target`, which need not exist yet.
class FileReplacement {
 public:
  /// If `permissions` is empty, the file gets those of any new file.
  FileReplacement(std::filesystem::path target, FileParts parts,
                  std::optional<std::filesystem::perms> permissions)
      : target_(std::move(target)),
        folder_(target_.parent_path() / "."),
        parts_(parts),
        permissions_(permissions) {}

  [[nodiscard]] std::error_code run() const {
    remove_abandoned_drafts();
    const std::optional<std::error_code> result = through_unnamed_draft();
    const std::error_code error = result ? *result : through_named_draft();
    // Syncing the folder makes the new name outlast a power cut. Some file systems refuse, and the
    // file is whole anyway.
    if (const OpenFile folder{folder_, O_RDONLY}) static_cast<void>(::fsync(folder.descriptor()));
    return error;
  }

  /// Replaces the target through a draft that has no name at first. Returns nothing if the system
  /// cannot make such a file, or cannot name it later.
  [[nodiscard]] std::optional<std::error_code> through_unnamed_draft() const {
#ifdef O_TMPFILE
    const OpenFile draft{folder_, O_TMPFILE | O_WRONLY};
    if (!draft) return {};
    static_cast<void>(draft.try_lock());  // nobody else can reach it yet
    if (const std::error_code error = fill(draft)) return error;
    const std::string link = "/proc/self/fd/" + std::to_string(draft.descriptor());
    for (int number = 0; true; ++number) {
      const std::filesystem::path name = draft_name(number);
      if (::linkat(AT_FDCWD, link.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0)
        return commit(draft, name, {});
      if (errno != EEXIST) break;
    }
#endif
    return {};
  }

  [[nodiscard]] std::error_code through_named_draft() const {
    for (int number = 0; true; ++number) {
      const std::filesystem::path name = draft_name(number);
      const OpenFile draft{name, O_WRONLY | O_CREAT | O_EXCL};
      if (!draft && errno == EEXIST) continue;
      if (!draft) return last_error();
      // Until it is locked, another writer may take the draft for an abandoned one.
      if (!draft.try_lock() && errno == EWOULDBLOCK) continue;
      if (draft.is_at(name)) return commit(draft, name, fill(draft));
    }
  }

 private:
  [[nodiscard]] std::filesystem::path draft_name(int number) const {
    return folder_ / (".sennit-draft-" + std::to_string(number));
  }

  /// Removes the drafts that nobody has locked. Writers that have finished leave gaps in the
  /// numbers, so the search ends only after a long gap.
  void remove_abandoned_drafts() const {
    constexpr int longest_gap = 32;
    for (int number = 0, end = longest_gap; number < end; ++number) {
      const std::filesystem::path name = draft_name(number);
      const OpenFile draft{name, O_WRONLY | O_NOFOLLOW | O_NONBLOCK};
      if (!draft) continue;
      end = number + 1 + longest_gap;
      if (draft.try_lock() && draft.is_at(name)) ::unlink(name.c_str());
    }
  }

  [[nodiscard]] std::error_code fill(const OpenFile& draft) const {
    // Some file systems have no permissions, which is no reason to fail.
    if (permissions_) ::fchmod(draft.descriptor(), static_cast<mode_t>(*permissions_));
    if (const std::error_code error = draft.write(parts_)) return error;
    return ::fsync(draft.descriptor()) == 0 ? std::error_code{} : last_error();
  }

  /// Renames the draft to the target, or removes it if filling it has failed with `error`.
  [[nodiscard]] std::error_code commit(const OpenFile& draft, const std::filesystem::path& name,
                                       std::error_code error) const {
    // Where hosts do not see each other's locks, the name may belong to another's draft by now.
    if (!draft.is_at(name)) return std::make_error_code(std::errc::no_such_file_or_directory);
    if (!error && std::rename(name.c_str(), target_.c_str()) != 0) error = last_error();
    if (error) ::unlink(name.c_str());
    return error;
  }

  std::filesystem::path target_;
  std::filesystem::path folder_;
  FileParts parts_;
  std::optional<std::filesystem::perms> permissions_;
};

/// Makes `parts` the contents of the file at `path`, by way of a draft. A link is followed, and a
/// device or a pipe is written as it is.
[[nodiscard]] inline std::error_code replace_contents(const std::filesystem::path& path,
                                                      FileParts parts) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  const fs::file_status old = fs::status(path, ignored);
  std::optional<fs::perms> permissions;
  if (fs::exists(old)) {
    // Renaming would replace even a file that may not be written.
    const OpenFile file{path, O_WRONLY};
    if (!file) return last_error();
    if (!fs::is_regular_file(old)) return file.write(parts);
    permissions = old.permissions();
  }
  // Renaming would replace a link in place of its target.
  fs::path target = path;
  for (int links = 0; fs::is_symlink(target, ignored); ++links) {
    if (links == 40) return std::make_error_code(std::errc::too_many_symbolic_link_levels);
    target = target.parent_path() / fs::read_symlink(target, ignored);
  }
  return FileReplacement{target, parts, permissions}.run();
}

}  // namespace sennit::detail::os

#endif
