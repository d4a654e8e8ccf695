// The library's own declarations of Windows against those of the system's headers.

// MinGW's headers name FileRenameInfoEx only with this version.
#define _WIN32_WINNT 0x0A000002

#include <winsock2.h>
#include <ws2tcpip.h>
//
#include <windows.h>
//
#include <bcrypt.h>

#include <cstddef>

#include <sennit/os/windows/bcrypt.hpp>
#include <sennit/os/windows/winsock.hpp>
//
#include <sennit/core/hide_macros.inl>
//
#include <sennit/os/windows/draft_file.hpp>

namespace sennit::detail::os::win32 {

#define SAME_FIELD(Own, own, Real, real)                      \
  static_assert(offsetof(Own, own) == offsetof(Real, real) && \
                sizeof(Own::own) == sizeof(Real::real))

static_assert(sizeof(Dword) == sizeof(DWORD) && sizeof(Bool) == sizeof(BOOL));
static_assert(sizeof(SocketHandle) == sizeof(SOCKET));

using RealProcessor = SYSTEM_LOGICAL_PROCESSOR_INFORMATION;
static_assert(sizeof(ProcessorInformation) == sizeof(RealProcessor));
SAME_FIELD(ProcessorInformation, relationship, RealProcessor, Relationship);
SAME_FIELD(ProcessorInformation, level, RealProcessor, Cache.Level);
SAME_FIELD(ProcessorInformation, bytes, RealProcessor, Cache.Size);
SAME_FIELD(ProcessorInformation, type, RealProcessor, Cache.Type);

static_assert(sizeof(SecurityAttributes) == sizeof(SECURITY_ATTRIBUTES));
SAME_FIELD(SecurityAttributes, descriptor, SECURITY_ATTRIBUTES, lpSecurityDescriptor);

static_assert(sizeof(Overlapped) == sizeof(OVERLAPPED));
static_assert(offsetof(Overlapped, offset) == offsetof(OVERLAPPED, Offset));

static_assert(sizeof(FileInformation) == sizeof(BY_HANDLE_FILE_INFORMATION));
SAME_FIELD(FileInformation, written, BY_HANDLE_FILE_INFORMATION, ftLastWriteTime);
SAME_FIELD(FileInformation, bytes_high, BY_HANDLE_FILE_INFORMATION, nFileSizeHigh);
SAME_FIELD(FileInformation, bytes_low, BY_HANDLE_FILE_INFORMATION, nFileSizeLow);

static_assert(sizeof(RenameInformation) == sizeof(FILE_RENAME_INFO));
SAME_FIELD(RenameInformation, name_bytes, FILE_RENAME_INFO, FileNameLength);
SAME_FIELD(RenameInformation, name, FILE_RENAME_INFO, FileName);

static_assert(sizeof(AddressInfo) == sizeof(ADDRINFOA));
SAME_FIELD(AddressInfo, family, ADDRINFOA, ai_family);
SAME_FIELD(AddressInfo, socket_type, ADDRINFOA, ai_socktype);
SAME_FIELD(AddressInfo, address_bytes, ADDRINFOA, ai_addrlen);
SAME_FIELD(AddressInfo, address, ADDRINFOA, ai_addr);
SAME_FIELD(AddressInfo, next, ADDRINFOA, ai_next);

static_assert(sizeof(AddressStorage) == sizeof(SOCKADDR_STORAGE));
static_assert(sizeof(StartupData) == sizeof(WSADATA));
static_assert(sizeof(PollEntry) == sizeof(WSAPOLLFD));
SAME_FIELD(PollEntry, wanted, WSAPOLLFD, events);
SAME_FIELD(PollEntry, seen, WSAPOLLFD, revents);
static_assert(sizeof(SocketBuffer) == sizeof(WSABUF));
SAME_FIELD(SocketBuffer, bytes, WSABUF, len);
SAME_FIELD(SocketBuffer, start, WSABUF, buf);

static_assert(error_file_not_found == ERROR_FILE_NOT_FOUND);
static_assert(error_access_denied == ERROR_ACCESS_DENIED);
static_assert(error_sharing_violation == ERROR_SHARING_VIOLATION);
static_assert(error_handle_eof == ERROR_HANDLE_EOF);
static_assert(error_file_exists == ERROR_FILE_EXISTS);
static_assert(handle_flag_inherit == HANDLE_FLAG_INHERIT);
static_assert(load_library_search_system32 == LOAD_LIBRARY_SEARCH_SYSTEM32);
static_assert(relation_cache == RelationCache);
static_assert(cache_instruction == CacheInstruction);
static_assert(mem_commit == MEM_COMMIT);
static_assert(mem_reserve == MEM_RESERVE);
static_assert(mem_release == MEM_RELEASE);
static_assert(page_readonly == PAGE_READONLY);
static_assert(page_readwrite == PAGE_READWRITE);
static_assert(file_map_read == FILE_MAP_READ);
static_assert(cp_utf8 == CP_UTF8);
static_assert(generic_read == GENERIC_READ);
static_assert(generic_write == GENERIC_WRITE);
static_assert(delete_access == DELETE);
static_assert(file_share_read == FILE_SHARE_READ);
static_assert(file_share_write == FILE_SHARE_WRITE);
static_assert(file_share_delete == FILE_SHARE_DELETE);
static_assert(create_new == CREATE_NEW);
static_assert(open_existing == OPEN_EXISTING);
static_assert(file_flag_backup_semantics == FILE_FLAG_BACKUP_SEMANTICS);
static_assert(file_attribute_directory == FILE_ATTRIBUTE_DIRECTORY);
static_assert(invalid_file_attributes == INVALID_FILE_ATTRIBUTES);
static_assert(file_rename_info == FileRenameInfo);
static_assert(file_rename_info_ex == FileRenameInfoEx);
static_assert(file_rename_flag_replace_if_exists == FILE_RENAME_FLAG_REPLACE_IF_EXISTS);
static_assert(file_rename_flag_posix_semantics == FILE_RENAME_FLAG_POSIX_SEMANTICS);
static_assert(dacl_security_information == DACL_SECURITY_INFORMATION);
static_assert(bcrypt_alg_handle_hmac_flag == BCRYPT_ALG_HANDLE_HMAC_FLAG);
static_assert(bcrypt_use_system_preferred_rng == BCRYPT_USE_SYSTEM_PREFERRED_RNG);
static_assert(invalid_socket == INVALID_SOCKET);
static_assert(af_inet6 == AF_INET6);
static_assert(sock_stream == SOCK_STREAM);
static_assert(wsa_flag_overlapped == WSA_FLAG_OVERLAPPED);
static_assert(wsa_flag_no_handle_inherit == WSA_FLAG_NO_HANDLE_INHERIT);
static_assert(fionbio == static_cast<Dword>(FIONBIO));
static_assert(ipproto_tcp == IPPROTO_TCP);
static_assert(tcp_nodelay == TCP_NODELAY);
static_assert(ipproto_ipv6 == IPPROTO_IPV6);
static_assert(ipv6_v6only == IPV6_V6ONLY);
static_assert(somaxconn == SOMAXCONN);
static_assert(sd_send == SD_SEND);
static_assert(ni_numerichost == NI_NUMERICHOST);
static_assert(ni_numericserv == NI_NUMERICSERV);
static_assert(pollin == POLLIN);
static_assert(pollout == POLLOUT);
static_assert(wsaewouldblock == WSAEWOULDBLOCK);
static_assert(wsaeaddrinuse == WSAEADDRINUSE);
static_assert(wsaenotconn == WSAENOTCONN);
static_assert(wsasysnotready == WSASYSNOTREADY);
static_assert(wsahost_not_found == WSAHOST_NOT_FOUND);

}  // namespace sennit::detail::os::win32
