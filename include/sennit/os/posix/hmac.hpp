#pragma once

// HMAC-SHA-256 from the system's OpenSSL. The library is loaded on first use, so that a program
// needs neither OpenSSL's headers nor a flag for the linker.

#ifndef _WIN32

#include <dlfcn.h>

#include <array>
#include <cstddef>
#include <span>

namespace sennit::detail::os {

class SystemHmac {
 public:
  using Tag = std::array<std::byte, 32>;

  static constexpr const char* provider = "OpenSSL 3";
  static constexpr const char* library = "libcrypto.so.3";

  /// Returns the one instance, or null if the system has no such library.
  static const SystemHmac* find() {
    static const SystemHmac instance;
    return instance.hmac_ != nullptr && instance.sha256_ != nullptr && instance.compare_ != nullptr
               ? &instance
               : nullptr;
  }

  /// Computes the tag of `message`, and returns false if OpenSSL fails.
  [[nodiscard]] bool sign(std::span<const std::byte> key, std::span<const std::byte> message,
                          Tag& tag) const {
    return hmac_(sha256_(), key.data(), static_cast<int>(key.size()),
                 reinterpret_cast<const unsigned char*>(message.data()), message.size(),
                 reinterpret_cast<unsigned char*>(tag.data()), nullptr) != nullptr;
  }

  /// Compares two tags in a time that does not tell how much of them is equal.
  [[nodiscard]] bool are_equal(const Tag& a, const Tag& b) const {
    return compare_(a.data(), b.data(), a.size()) == 0;
  }

 private:
  SystemHmac() {
    void* handle = ::dlopen(library, RTLD_NOW | RTLD_LOCAL);
    if (handle == nullptr) return;
    hmac_ = reinterpret_cast<decltype(hmac_)>(::dlsym(handle, "HMAC"));
    sha256_ = reinterpret_cast<decltype(sha256_)>(::dlsym(handle, "EVP_sha256"));
    compare_ = reinterpret_cast<decltype(compare_)>(::dlsym(handle, "CRYPTO_memcmp"));
  }

  unsigned char* (*hmac_)(const void* digest, const void* key, int key_bytes,
                          const unsigned char* data, std::size_t data_bytes, unsigned char* tag,
                          unsigned int* tag_bytes) = nullptr;
  const void* (*sha256_)() = nullptr;
  int (*compare_)(const void* a, const void* b, std::size_t bytes) = nullptr;
};

}  // namespace sennit::detail::os

#endif
