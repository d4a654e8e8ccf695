#pragma once

// The part of ws2_32.dll, the sockets of Windows, that the library calls. kernel32.hpp says why it
// is declared here.

#ifdef _WIN32

#include <array>
#include <cstddef>
#include <cstdint>

#include <sennit/os/windows/system_library.hpp>

namespace sennit::detail::os::win32 {

using SocketHandle = std::uintptr_t;

inline constexpr SocketHandle invalid_socket = ~SocketHandle{0};
inline constexpr int af_inet6 = 23;
inline constexpr int sock_stream = 1;
inline constexpr Dword wsa_flag_overlapped = 1;
inline constexpr Dword wsa_flag_no_handle_inherit = 0x80;
inline constexpr Dword fionbio = 0x8004667e;
inline constexpr int ipproto_tcp = 6;
inline constexpr int tcp_nodelay = 1;
inline constexpr int ipproto_ipv6 = 41;
inline constexpr int ipv6_v6only = 27;
inline constexpr int somaxconn = 0x7fffffff;
inline constexpr int sd_send = 1;
inline constexpr int ni_numerichost = 2;
inline constexpr int ni_numericserv = 8;
inline constexpr std::int16_t pollin = 0x300;
inline constexpr std::int16_t pollout = 0x10;

inline constexpr int wsaewouldblock = 10035;
inline constexpr int wsaeaddrinuse = 10048;
inline constexpr int wsaenotconn = 10057;
inline constexpr int wsasysnotready = 10091;
inline constexpr int wsahost_not_found = 11001;

/// ADDRINFOA.
struct AddressInfo {
  int flags = 0;
  int family = 0;
  int socket_type = 0;
  int protocol = 0;
  std::size_t address_bytes = 0;
  char* canonical_name = nullptr;
  void* address = nullptr;
  AddressInfo* next = nullptr;
};

/// SOCKADDR_STORAGE, which has room for any address.
using AddressStorage = std::array<std::uint64_t, 16>;

/// Room for a WSADATA.
using StartupData = std::array<std::uint64_t, 51>;

/// WSAPOLLFD.
struct PollEntry {
  SocketHandle socket;
  std::int16_t wanted;
  std::int16_t seen;
};

/// WSABUF.
struct SocketBuffer {
  Dword bytes;
  void* start;
};

struct Winsock {
  /// Returns the one instance, or null if the system's sockets cannot be started. They stay started
  /// until the process ends.
  static const Winsock* find() {
    static const Winsock instance;
    static const bool has_started = [] {
      constexpr std::uint16_t version_2_2 = 0x202;
      StartupData data{};
      return instance.library.is_complete() && instance.startup(version_2_2, &data) == 0;
    }();
    return has_started ? &instance : nullptr;
  }

  SystemLibrary library{L"ws2_32.dll"};

  SystemFunction<int(std::uint16_t version, StartupData* data)> startup{library, "WSAStartup"};
  SystemFunction<int()> last_error{library, "WSAGetLastError"};

  SystemFunction<int(const char* host, const char* port, const AddressInfo* wanted,
                     AddressInfo** found)>
      look_up{library, "getaddrinfo"};
  SystemFunction<void(AddressInfo* found)> free_addresses{library, "freeaddrinfo"};
  SystemFunction<int(const void* address, int address_bytes, char* host, Dword host_bytes,
                     char* port, Dword port_bytes, int flags)>
      name_of{library, "getnameinfo"};

  SystemFunction<SocketHandle(int family, int type, int protocol, void* details, unsigned group,
                              Dword flags)>
      open{library, "WSASocketW"};
  SystemFunction<int(SocketHandle)> close{library, "closesocket"};
  SystemFunction<int(SocketHandle, Dword command, Dword* value)> control{library, "ioctlsocket"};
  SystemFunction<int(SocketHandle, int level, int option, const void* value, int bytes)> set_option{
      library, "setsockopt"};
  SystemFunction<int(SocketHandle, const void* address, int bytes)> bind{library, "bind"};
  SystemFunction<int(SocketHandle, int backlog)> listen{library, "listen"};
  SystemFunction<int(SocketHandle, const void* address, int bytes)> connect{library, "connect"};
  SystemFunction<SocketHandle(SocketHandle, void* address, int* bytes)> accept{library, "accept"};
  SystemFunction<int(SocketHandle, void* address, int* bytes)> own_address{library, "getsockname"};
  SystemFunction<int(SocketHandle, int direction)> shut_down{library, "shutdown"};

  SystemFunction<int(PollEntry* entries, Dword count, int milliseconds)> poll{library, "WSAPoll"};
  SystemFunction<int(SocketHandle, void* to, int bytes, int flags)> receive{library, "recv"};
  SystemFunction<int(SocketHandle, SocketBuffer* parts, Dword count, Dword* sent, Dword flags,
                     void* overlapped, void* on_completion)>
      send{library, "WSASend"};
};

}  // namespace sennit::detail::os::win32

#endif
