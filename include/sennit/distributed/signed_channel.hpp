#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include <sennit/distributed/channel.hpp>
#include <sennit/distributed/wire.hpp>
#include <sennit/os/hmac.hpp>

namespace sennit::detail {

/// Authenticates messages with HMAC-SHA-256, and does not hide them.
///
/// Each end sends a random nonce. Then, for each direction,
///
///     key   = HMAC(token, protocol, sender's side, caller's nonce, callee's nonce)
///     frame = message, HMAC(key, message, number of earlier messages)
///
/// So a frame is of no use in another connection, in the other direction, or at another place.
class SignedChannel final : public Channel {
 public:
  SignedChannel(std::string token, Side side) : token_(std::move(token)), side_(side) {}

  static const os::SystemHmac& hmac() {
    if (const os::SystemHmac* found = os::SystemHmac::find()) return *found;
    fail(ErrorCode::unsupported,
         {"messages are authenticated by ", os::SystemHmac::provider, ", but its ",
          os::SystemHmac::library, " cannot be loaded; install it."});
  }

  [[nodiscard]] bool is_ready() const override { return is_ready_; }

  std::optional<Bytes> shake_hands(const Bytes& frame) override {
    const bool calls = side_ == Side::caller;
    if (calls && frame.empty()) return opening_;
    const std::size_t name_bytes = encode(protocol).size();
    if (frame.size() != opening_.size() ||
        !std::ranges::equal(std::span{frame}.first(name_bytes),
                            std::span{opening_}.first(name_bytes)))
      return {};
    const auto key_of = [&](Side sender) {
      return tag_of(std::as_bytes(std::span{token_}),
                    encode(sender, calls ? opening_ : frame, calls ? frame : opening_));
    };
    sending_key_ = key_of(side_);
    receiving_key_ = key_of(calls ? Side::callee : Side::caller);
    is_ready_ = true;
    return calls ? Bytes{} : opening_;
  }

  Bytes seal(Bytes message) override {
    const Tag tag = numbered_tag(sending_key_, message, sent_++);
    message.insert(message.end(), tag.begin(), tag.end());
    return message;
  }

  std::optional<Bytes> open(Bytes frame) override {
    Tag given{};
    if (frame.size() < given.size()) return {};
    std::ranges::copy(std::span{frame}.last(given.size()), given.begin());
    frame.resize(frame.size() - given.size());
    if (!hmac().are_equal(given, numbered_tag(receiving_key_, frame, received_++))) return {};
    return frame;
  }

 private:
  using Tag = os::SystemHmac::Tag;

  static constexpr std::string_view protocol = "sennit.tcp 2";

  static Tag tag_of(std::span<const std::byte> key, const Bytes& message) {
    Tag tag{};
    if (!hmac().sign(key, message, tag))
      fail(ErrorCode::network, {"the system's HMAC has failed."});
    return tag;
  }

  /// Returns the tag of `message` followed by `number`, and leaves the message as it was.
  static Tag numbered_tag(const Tag& key, Bytes& message, std::uint64_t number) {
    const auto digits = std::as_bytes(std::span{&number, 1});
    message.reserve(message.size() + sizeof(Tag));
    message.insert(message.end(), digits.begin(), digits.end());
    const Tag tag = tag_of(key, message);
    message.resize(message.size() - digits.size());
    return tag;
  }

  std::string token_;
  Side side_;
  Bytes opening_ = encode(protocol, random_word(), random_word());
  bool is_ready_ = false;
  Tag sending_key_{};
  Tag receiving_key_{};
  std::uint64_t sent_ = 0;
  std::uint64_t received_ = 0;
};

}  // namespace sennit::detail
