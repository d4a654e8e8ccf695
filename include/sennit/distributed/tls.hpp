#pragma once

/// \file
/// Encryption for `sennit::TcpTransport`. It needs OpenSSL 3: link with `-lssl -lcrypto`.

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <sennit/core/hide_macros.inl>
//
#include <algorithm>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include <sennit/distributed/tcp.hpp>

namespace sennit {
namespace detail {

/// TLS 1.3, with the token as its pre-shared key. OpenSSL reads and writes memory, not the socket.
class TlsChannel final : public Channel {
 public:
  TlsChannel(SSL_CTX* context, std::string token, Side side)
      : token_(std::move(token)), ssl_(SSL_new(context), SSL_free) {
    require(ssl_ != nullptr);
    SSL_set_bio(ssl_.get(), BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
    require(SSL_get_rbio(ssl_.get()) != nullptr && SSL_get_wbio(ssl_.get()) != nullptr &&
            SSL_set_ex_data(ssl_.get(), 0, &token_) == 1);
    if (side == Side::caller) {
      SSL_set_verify(ssl_.get(), SSL_VERIFY_PEER, nullptr);  // refuses every certificate
      SSL_set_connect_state(ssl_.get());
    } else {
      SSL_set_accept_state(ssl_.get());
    }
  }

  /// The context trusts no certificate and has none, so only a holder of the token gets through.
  static std::shared_ptr<SSL_CTX> make_context() {
    std::shared_ptr<SSL_CTX> context{SSL_CTX_new(TLS_method()), SSL_CTX_free};
    // Unlike AES-GCM, this cipher needs no new key after some hundreds of gigabytes.
    require(context != nullptr &&
            SSL_CTX_set_min_proto_version(context.get(), TLS1_3_VERSION) == 1 &&
            SSL_CTX_set_ciphersuites(context.get(), "TLS_CHACHA20_POLY1305_SHA256") == 1 &&
            SSL_CTX_set_num_tickets(context.get(), 0) == 1);
    SSL_CTX_set_psk_server_callback(context.get(), copy_key);
    SSL_CTX_set_psk_client_callback(
        context.get(), [](SSL* ssl, const char* /*hint*/, char* identity, unsigned int /*room*/,
                          unsigned char* key, unsigned int key_room) {
          std::memcpy(identity, key_name, sizeof(key_name));
          return copy_key(ssl, key_name, key, key_room);
        });
    return context;
  }

  [[nodiscard]] bool is_ready() const override { return SSL_is_init_finished(ssl_.get()) == 1; }

  std::optional<Bytes> shake_hands(const Bytes& frame) override {
    feed(frame);
    const int result = SSL_do_handshake(ssl_.get());
    if (result != 1 && SSL_get_error(ssl_.get(), result) != SSL_ERROR_WANT_READ) return refuse();
    Bytes answer;
    drain(answer);
    return answer;
  }

  /// The message's size is encrypted with it, since a frame could be cut between two records.
  Bytes seal(Bytes message) override {
    const std::uint64_t size = message.size();
    Bytes frame;
    frame.reserve(size + size / 512 + 64);
    write(std::as_bytes(std::span{&size, 1}), frame);
    for (std::size_t done = 0; done < size; done += piece_bytes)
      write(std::span{message}.subspan(done, std::min<std::size_t>(piece_bytes, size - done)),
            frame);
    return frame;
  }

  std::optional<Bytes> open(Bytes frame) override {
    feed(frame);
    std::uint64_t size = 0;
    if (!read(std::as_writable_bytes(std::span{&size, 1})) || size > frame.size()) return refuse();
    frame.resize(size);
    if (!read(frame)) return refuse();
    return frame;
  }

 private:
  static constexpr char key_name[] = "sennit.tcp 2";
  static constexpr std::size_t piece_bytes = 1 << 18;

  static unsigned int copy_key(SSL* ssl, const char* identity, unsigned char* key,
                               unsigned int room) {
    const auto& token = *static_cast<const std::string*>(SSL_get_ex_data(ssl, 0));
    if (identity == nullptr || std::strcmp(identity, key_name) != 0 || token.size() > room)
      return 0;
    std::memcpy(key, token.data(), token.size());  // NOLINT(*-not-null-terminated-result)
    return static_cast<unsigned int>(token.size());
  }

  static void require(bool has_worked) {
    if (has_worked) return;
    const char* reason = ERR_reason_error_string(ERR_get_error());
    fail(ErrorCode::network,
         {"OpenSSL has failed: ", reason != nullptr ? reason : "no reason", "."});
  }

  /// Leaves no error behind for the program's other uses of OpenSSL.
  static std::optional<Bytes> refuse() {
    ERR_clear_error();
    return {};
  }

  void feed(std::span<const std::byte> frame) {
    ERR_clear_error();
    for (std::size_t count = 0; !frame.empty(); frame = frame.subspan(count))
      require(BIO_write_ex(SSL_get_rbio(ssl_.get()), frame.data(), frame.size(), &count) == 1);
  }

  void drain(Bytes& frame) {
    BIO* output = SSL_get_wbio(ssl_.get());
    std::size_t count = BIO_ctrl_pending(output);
    frame.resize(frame.size() + count);
    require(count == 0 || BIO_read_ex(output, &frame[frame.size() - count], count, &count) == 1);
  }

  void write(std::span<const std::byte> bytes, Bytes& frame) {
    std::size_t count = 0;
    require(SSL_write_ex(ssl_.get(), bytes.data(), bytes.size(), &count) == 1);
    drain(frame);
  }

  bool read(std::span<std::byte> to) {
    for (std::size_t count = 0; !to.empty(); to = to.subspan(count)) {
      if (SSL_read_ex(ssl_.get(), to.data(), to.size(), &count) != 1) return false;
    }
    return true;
  }

  std::string token_;
  std::unique_ptr<SSL, void (*)(SSL*)> ssl_;
};

}  // namespace detail

/// Returns TLS 1.3 for `TcpOptions::encryption`. The run's token is its pre-shared key, so it needs
/// no certificates.
[[nodiscard]] inline Encryption tls() {
  return Encryption{
      [context = detail::TlsChannel::make_context()](const std::string& token, detail::Side side) {
        return std::make_unique<detail::TlsChannel>(context.get(), token, side);
      }};
}

}  // namespace sennit
//
#include <sennit/core/restore_macros.inl>
