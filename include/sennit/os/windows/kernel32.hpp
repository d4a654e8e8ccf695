#pragma once

// The part of kernel32.dll that the library calls, which every Windows program links.
//
// <windows.h> would bring tens of thousands of macros into each program that includes Sennit. So
// the functions are declared here under names of our own, and an `asm` label binds each to its
// symbol. These declarations cannot clash with those of <windows.h>, whichever comes first.
// tests/windows/declarations_test.cpp compares them with the real ones.

#ifdef _WIN32

#include <cstddef>
#include <cstdint>

#include <sennit/os/compiler.hpp>

namespace sennit::detail::os::win32 {

using Handle = void*;
using Bool = int;
using Dword = std::uint32_t;

/// What `create_file` returns when it fails.
inline Handle invalid_handle() { return reinterpret_cast<Handle>(std::intptr_t{-1}); }

inline constexpr Dword error_file_not_found = 2;
inline constexpr Dword error_access_denied = 5;
inline constexpr Dword error_sharing_violation = 32;
inline constexpr Dword error_handle_eof = 38;
inline constexpr Dword error_file_exists = 80;

Dword get_last_error() asm("GetLastError");
Bool close_handle(Handle handle) asm("CloseHandle");

inline constexpr Dword handle_flag_inherit = 1;
Bool set_handle_information(Handle handle, Dword mask, Dword flags) asm("SetHandleInformation");

// Libraries.

inline constexpr Dword load_library_search_system32 = 0x800;
Handle load_library(const wchar_t* name, Handle reserved, Dword flags) asm("LoadLibraryExW");
void* get_proc_address(Handle library, const char* name) asm("GetProcAddress");

// Processes and processors.

inline constexpr int relation_cache = 2;
inline constexpr int cache_instruction = 1;

/// SYSTEM_LOGICAL_PROCESSOR_INFORMATION, as it is for a cache.
struct ProcessorInformation {
  std::uint64_t processors;
  int relationship;
  alignas(8) std::uint8_t level;
  std::uint8_t associativity;
  std::uint16_t line_bytes;
  Dword bytes;
  int type;
};

Handle get_current_process() asm("GetCurrentProcess");
Dword get_current_process_id() asm("GetCurrentProcessId");
Bool get_process_affinity_mask(Handle process, std::uint64_t* allowed,
                               std::uint64_t* present) asm("GetProcessAffinityMask");
Bool get_logical_processor_information(ProcessorInformation* entries,
                                       Dword* bytes) asm("GetLogicalProcessorInformation");

// Memory.

inline constexpr Dword mem_commit = 0x1000;
inline constexpr Dword mem_reserve = 0x2000;
inline constexpr Dword mem_release = 0x8000;
inline constexpr Dword page_readonly = 2;
inline constexpr Dword page_readwrite = 4;
inline constexpr Dword file_map_read = 4;

void* virtual_alloc(void* start, std::size_t bytes, Dword type, Dword access) asm("VirtualAlloc");
Bool virtual_free(void* start, std::size_t bytes, Dword type) asm("VirtualFree");
Bool virtual_unlock(void* start, std::size_t bytes) asm("VirtualUnlock");
Handle create_file_mapping(Handle file, void* security, Dword access, Dword bytes_high,
                           Dword bytes_low, const wchar_t* name) asm("CreateFileMappingW");
void* map_view_of_file(Handle mapping, Dword access, Dword offset_high, Dword offset_low,
                       std::size_t bytes) asm("MapViewOfFile");
Bool unmap_view_of_file(const void* start) asm("UnmapViewOfFile");

// Text and paths.

inline constexpr unsigned cp_utf8 = 65001;

int multi_byte_to_wide_char(unsigned code_page, Dword flags, const char* from, int from_size,
                            wchar_t* to, int to_size) asm("MultiByteToWideChar");
int wide_char_to_multi_byte(unsigned code_page, Dword flags, const wchar_t* from, int from_size,
                            char* to, int to_size, const char* stand_in,
                            Bool* has_stood_in) asm("WideCharToMultiByte");
Dword get_full_path_name(const wchar_t* path, Dword to_size, wchar_t* to,
                         wchar_t** file_name) asm("GetFullPathNameW");
Dword get_final_path_name_by_handle(Handle file, wchar_t* to, Dword to_size,
                                    Dword flags) asm("GetFinalPathNameByHandleW");

// Files.

inline constexpr Dword generic_read = 0x80000000;
inline constexpr Dword generic_write = 0x40000000;
inline constexpr Dword delete_access = 0x10000;
inline constexpr Dword file_share_read = 1;
inline constexpr Dword file_share_write = 2;
inline constexpr Dword file_share_delete = 4;
inline constexpr Dword create_new = 1;
inline constexpr Dword open_existing = 3;
inline constexpr Dword file_flag_backup_semantics = 0x2000000;
inline constexpr Dword file_attribute_directory = 0x10;
inline constexpr Dword invalid_file_attributes = 0xffffffff;
inline constexpr int file_rename_info = 3;
inline constexpr int file_rename_info_ex = 22;
inline constexpr Dword file_rename_flag_replace_if_exists = 1;
inline constexpr Dword file_rename_flag_posix_semantics = 2;

/// SECURITY_ATTRIBUTES.
struct SecurityAttributes {
  Dword bytes = sizeof(SecurityAttributes);
  void* descriptor = nullptr;
  Bool is_inherited = 0;
};

/// OVERLAPPED, which gives a read its own offset.
struct Overlapped {
  std::uintptr_t internal[2]{};
  std::int64_t offset = 0;
  Handle event = nullptr;
};

/// BY_HANDLE_FILE_INFORMATION. A time is a count of 100 ns, with its low half first.
struct FileInformation {
  Dword attributes;
  Dword created[2];
  Dword accessed[2];
  Dword written[2];
  Dword volume;
  Dword bytes_high;
  Dword bytes_low;
  Dword links;
  Dword index[2];
};

/// FILE_RENAME_INFO. The name runs on past the end of the structure.
struct RenameInformation {
  Dword flags;
  Handle root;
  Dword name_bytes;
  wchar_t name[1];
};

Handle create_file(const wchar_t* path, Dword access, Dword sharing, SecurityAttributes* security,
                   Dword disposition, Dword flags, Handle pattern) asm("CreateFileW");
Bool delete_file(const wchar_t* path) asm("DeleteFileW");
Dword get_file_attributes(const wchar_t* path) asm("GetFileAttributesW");
Bool get_file_information_by_handle(Handle file,
                                    FileInformation* to) asm("GetFileInformationByHandle");
Bool set_file_information_by_handle(Handle file, int kind, void* information,
                                    Dword bytes) asm("SetFileInformationByHandle");
Bool read_file(Handle file, void* to, Dword bytes, Dword* done, Overlapped* at) asm("ReadFile");
Bool write_file(Handle file, const void* from, Dword bytes, Dword* done,
                Overlapped* at) asm("WriteFile");
Bool flush_file_buffers(Handle file) asm("FlushFileBuffers");

}  // namespace sennit::detail::os::win32

#endif
