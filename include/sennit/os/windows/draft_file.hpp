#pragma once

// Replaces a file in one step: the new contents go to a *draft* in the same folder, which is then
// renamed.
//
// A draft takes the first free name of `.sennit-draft-0`, `.sennit-draft-1`, ..., and its writer
// keeps it open in a mode that lets nobody else remove it. Every write removes the drafts that it
// can, which are those of killed writers. The names are fixed so that this needs no listing of a
// folder, which may be huge.

#ifdef _WIN32

#include <chrono>
#include <cstddef>
#include <cstring>
#include <filesystem>
#include <string>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include <sennit/os/windows/file.hpp>
#include <sennit/os/windows/system_library.hpp>

namespace sennit::detail::os {

namespace win32 {
inline constexpr Dword dacl_security_information = 4;
using GetFileSecurityFunction = Bool(const wchar_t* path, Dword parts, void* to, Dword to_bytes,
                                     Dword* needed_bytes);
}  // namespace win32

/// Returns a file's access list as a security descriptor, which is empty if the file has none.
inline std::vector<std::byte> permissions_of(const SystemPath& path) {
  static auto* const get =
      SystemLibrary{L"advapi32.dll"}.find<win32::GetFileSecurityFunction>("GetFileSecurityW");
  if (get == nullptr) return {};
  win32::Dword bytes = 0;
  get(path.text().c_str(), win32::dacl_security_information, nullptr, 0, &bytes);
  std::vector<std::byte> list(bytes);
  if (get(path.text().c_str(), win32::dacl_security_information, list.data(), bytes, &bytes) == 0)
    return {};
  return list;
}

/// One replacement of the regular file `target`, which need not exist yet.
class FileReplacement {
 public:
  /// If `permissions` is empty, the file gets those of any new file.
  FileReplacement(SystemPath target, FileParts parts, std::vector<std::byte> permissions)
      : target_(std::move(target)), parts_(parts), permissions_(std::move(permissions)) {}

  [[nodiscard]] std::error_code run() {
    remove_abandoned_drafts();
    win32::SecurityAttributes security{.descriptor =
                                           permissions_.empty() ? nullptr : permissions_.data()};
    const OpenMode as_draft{.access = win32::generic_write | win32::delete_access,
                            .sharing = win32::file_share_read,
                            .disposition = win32::create_new,
                            .security = &security};
    for (int number = 0; true; ++number) {
      const SystemPath name = draft_name(number);
      std::error_code error;
      if (const OpenFile draft{name, as_draft}) {
        error = fill(draft);
        if (!error) error = commit(draft);
      } else {
        const win32::Dword cause = win32::get_last_error();
        if (cause == win32::error_file_exists) continue;
        // Access is denied to a folder that may not be written, but also to a name that another
        // writer is just removing.
        if (cause == win32::error_access_denied && number < longest_gap) continue;
        return last_error();
      }
      if (error) win32::delete_file(name.text().c_str());
      return error;
    }
  }

 private:
  static constexpr int longest_gap = 32;

  [[nodiscard]] SystemPath draft_name(int number) const {
    return target_.sibling(L".sennit-draft-" + std::to_wstring(number));
  }

  /// Removes the drafts that nobody has open. Writers that have finished leave gaps in the numbers,
  /// so the search ends only after a long gap.
  void remove_abandoned_drafts() const {
    for (int number = 0, end = longest_gap; number < end; ++number) {
      if (win32::delete_file(draft_name(number).text().c_str()) != 0 ||
          win32::get_last_error() == win32::error_sharing_violation)
        end = number + 1 + longest_gap;
    }
  }

  [[nodiscard]] std::error_code fill(const OpenFile& draft) const {
    if (const std::error_code error = draft.write(parts_)) return error;
    return win32::flush_file_buffers(draft.handle()) != 0 ? std::error_code{} : last_error();
  }

  /// Renames the draft to the target. Virus scanners and indexers hold a file for a moment, so a
  /// refusal is tried again for about a second.
  [[nodiscard]] std::error_code commit(const OpenFile& draft) const {
    constexpr win32::Dword replacing = win32::file_rename_flag_replace_if_exists;
    for (std::chrono::milliseconds pause{1}; true; pause *= 2) {
      // The first kind of renaming replaces even a file that is open, but needs NTFS.
      if (rename(draft, win32::file_rename_info_ex,
                 replacing | win32::file_rename_flag_posix_semantics) ||
          rename(draft, win32::file_rename_info, replacing))
        return {};
      const win32::Dword cause = win32::get_last_error();
      if (cause != win32::error_access_denied && cause != win32::error_sharing_violation)
        return last_error();
      if (pause.count() > 512) return std::make_error_code(std::errc::device_or_resource_busy);
      std::this_thread::sleep_for(pause);
    }
  }

  [[nodiscard]] bool rename(const OpenFile& draft, int kind, win32::Dword flags) const {
    const std::wstring& name = target_.text();
    const win32::RenameInformation head{
        flags, nullptr, static_cast<win32::Dword>(name.size() * sizeof(wchar_t)), {}};
    std::vector<std::byte> request(sizeof head + head.name_bytes);
    constexpr std::size_t name_offset = offsetof(win32::RenameInformation, name);
    std::memcpy(request.data(), &head, name_offset);
    std::memcpy(&request[name_offset], name.data(), head.name_bytes);
    return win32::set_file_information_by_handle(draft.handle(), kind, request.data(),
                                                 static_cast<win32::Dword>(request.size())) != 0;
  }

  SystemPath target_;
  FileParts parts_;
  std::vector<std::byte> permissions_;
};

/// Makes `parts` the contents of the file at `path`, by way of a draft. A link is followed, and a
/// device or a pipe is written as it is.
[[nodiscard]] inline std::error_code replace_contents(const std::filesystem::path& path,
                                                      FileParts parts) {
  SystemPath target{path};
  std::vector<std::byte> permissions;
  // Renaming could replace even a file that may not be written.
  if (const OpenFile old{target, {.access = win32::generic_write}}) {
    if (target.is_device()) return old.write(parts);
    // Renaming would replace a link in place of its target.
    if (const std::filesystem::path real = old.final_path(); !real.empty())
      target = SystemPath{real};
    permissions = permissions_of(target);
  } else if (target.is_device() || win32::get_last_error() != win32::error_file_not_found) {
    return last_error();
  }
  return FileReplacement{std::move(target), parts, std::move(permissions)}.run();
}

}  // namespace sennit::detail::os

#endif
