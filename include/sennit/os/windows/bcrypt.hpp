#pragma once

// The part of bcrypt.dll, the cryptography of Windows, that the library calls. kernel32.hpp says
// why it is declared here.

#ifdef _WIN32

#include <sennit/os/windows/system_library.hpp>

namespace sennit::detail::os::win32 {

inline constexpr Dword bcrypt_alg_handle_hmac_flag = 8;
inline constexpr Dword bcrypt_use_system_preferred_rng = 2;

/// Each function returns 0 if it succeeds.
struct Bcrypt {
  /// Returns the one instance, or null if the system has no such library.
  static const Bcrypt* find() {
    static const Bcrypt instance;
    return instance.library.is_complete() ? &instance : nullptr;
  }

  SystemLibrary library{L"bcrypt.dll"};

  SystemFunction<int(Handle* algorithm, const wchar_t* name, const wchar_t* provider, Dword flags)>
      open_algorithm_provider{library, "BCryptOpenAlgorithmProvider"};
  SystemFunction<int(Handle algorithm, Handle* hash, void* memory, Dword memory_bytes,
                     const void* key, Dword key_bytes, Dword flags)>
      create_hash{library, "BCryptCreateHash"};
  SystemFunction<int(Handle hash, const void* from, Dword bytes, Dword flags)> hash_data{
      library, "BCryptHashData"};
  SystemFunction<int(Handle hash, void* to, Dword bytes, Dword flags)> finish_hash{
      library, "BCryptFinishHash"};
  SystemFunction<int(Handle hash)> destroy_hash{library, "BCryptDestroyHash"};
  SystemFunction<int(Handle algorithm, void* to, Dword bytes, Dword flags)> gen_random{
      library, "BCryptGenRandom"};
};

}  // namespace sennit::detail::os::win32

#endif
