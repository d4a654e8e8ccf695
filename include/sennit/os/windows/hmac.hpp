#pragma once

// HMAC-SHA-256 from bcrypt.dll, which is a part of Windows.

#ifdef _WIN32

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>

#include <sennit/os/windows/bcrypt.hpp>

namespace sennit::detail::os {

class SystemHmac {
 public:
  using Tag = std::array<std::byte, 32>;

  static constexpr const char* provider = "Windows";
  static constexpr const char* library = "bcrypt.dll";

  /// Returns the one instance, or null if the system has no such library.
  static const SystemHmac* find() {
    static const SystemHmac instance;
    return instance.is_usable_ ? &instance : nullptr;
  }

  /// Computes the tag of `message`, and returns false if the system fails.
  [[nodiscard]] bool sign(std::span<const std::byte> key, std::span<const std::byte> message,
                          Tag& tag) const {
    win32::Handle hash = nullptr;
    if (bcrypt_->create_hash(algorithm_, &hash, nullptr, 0, key.data(),
                             static_cast<win32::Dword>(key.size()), 0) != 0)
      return false;
    int status = 0;
    while (status == 0 && !message.empty()) {
      const std::size_t bytes = std::min(message.size(), most_at_once);
      status = bcrypt_->hash_data(hash, message.data(), static_cast<win32::Dword>(bytes), 0);
      message = message.subspan(bytes);
    }
    if (status == 0) status = bcrypt_->finish_hash(hash, tag.data(), sizeof tag, 0);
    bcrypt_->destroy_hash(hash);
    return status == 0;
  }

  /// Compares two tags in a time that does not tell how much of them is equal. Windows has no such
  /// comparison, so this compares their own tags under a key that never leaves the process.
  [[nodiscard]] bool are_equal(const Tag& a, const Tag& b) const {
    Tag of_a{};
    Tag of_b{};
    return sign(comparing_key_, a, of_a) && sign(comparing_key_, b, of_b) && of_a == of_b;
  }

 private:
  /// A call's count of bytes has only 32 bits.
  static constexpr std::size_t most_at_once = std::size_t{512} << 10U;

  SystemHmac()
      : is_usable_(bcrypt_ != nullptr &&
                   bcrypt_->open_algorithm_provider(&algorithm_, L"SHA256", nullptr,
                                                    win32::bcrypt_alg_handle_hmac_flag) == 0 &&
                   bcrypt_->gen_random(nullptr, comparing_key_.data(), sizeof comparing_key_,
                                       win32::bcrypt_use_system_preferred_rng) == 0) {}

  const win32::Bcrypt* bcrypt_ = win32::Bcrypt::find();
  win32::Handle algorithm_ = nullptr;
  Tag comparing_key_{};
  bool is_usable_;
};

}  // namespace sennit::detail::os

#endif
