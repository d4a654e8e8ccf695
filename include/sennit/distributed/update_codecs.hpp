#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <cstring>
#include <functional>
#include <numeric>
#include <span>
#include <string>
#include <vector>

#include <sennit/core/half.hpp>
#include <sennit/core/tensor.hpp>
#include <sennit/distributed/transport.hpp>

namespace sennit {

/// The trained parameter that some values belong to.
struct UpdateTensor {
  std::string name;
  Shape shape;
};

/// Shortens one tensor's part of an update, or of the change of the server's weights, for the wire.
///
/// `encode` gets finite values. `decode` gets zeros to write to, must give the same bits on every
/// rank, and throws if the bytes make no sense. A codec keeps no state: what it loses is added to
/// the sender's next message (*error feedback*), so its error must be smaller than the values.
/// `name` tells the codec and its settings, which all ranks must share.
template <class C>
concept UpdateCodec = std::copyable<C> && requires(const C codec, const UpdateTensor& tensor,
                                                   std::span<const float> values,
                                                   const Bytes& bytes, std::span<float> decoded) {
  { codec.name() } -> std::convertible_to<std::string>;
  { codec.encode(tensor, values) } -> std::same_as<Bytes>;
  codec.decode(tensor, bytes, decoded);
};

namespace detail {

class FlatCodec;

template <class T>
void append_bytes(Bytes& bytes, const T& value) {
  const auto own = std::as_bytes(std::span{&value, 1});
  bytes.insert(bytes.end(), own.begin(), own.end());
}

template <class T>
T value_at(const Bytes& bytes, std::size_t offset) {
  T value{};
  std::memcpy(static_cast<void*>(&value), &bytes[offset], sizeof(T));
  return value;
}

inline void require_code(bool holds, const UpdateTensor& tensor) {
  if (!holds) fail(ErrorCode::network, {"the code of \"", tensor.name, "\" is damaged."});
}

}  // namespace detail

/// Two bytes for a value.
struct Bf16Codec {
  [[nodiscard]] static std::string name() { return "bf16"; }

  [[nodiscard]] static Bytes encode(const UpdateTensor& /*tensor*/, std::span<const float> values) {
    Bytes bytes(2 * values.size());
    for (std::size_t i = 0; i < values.size(); ++i) {
      const bf16 rounded{values[i]};
      std::memcpy(&bytes[2 * i], &rounded, 2);
    }
    return bytes;
  }

  static void decode(const UpdateTensor& tensor, const Bytes& bytes, std::span<float> values) {
    detail::require_code(bytes.size() == 2 * values.size(), tensor);
    for (std::size_t i = 0; i < values.size(); ++i)
      values[i] = detail::value_at<bf16>(bytes, 2 * i);
  }
};

/// One byte for a value, and a scale for each block of 256.
struct Int8Codec {
  [[nodiscard]] static std::string name() { return "int8"; }

  [[nodiscard]] static Bytes encode(const UpdateTensor& /*tensor*/, std::span<const float> values) {
    Bytes bytes(values.size());
    for (std::size_t first = 0; first < values.size(); first += block) {
      const std::size_t end = std::min(first + block, values.size());
      float largest = 0;
      for (std::size_t i = first; i < end; ++i) largest = std::max(largest, std::abs(values[i]));
      for (std::size_t i = first; i < end && largest > 0; ++i)
        bytes[i] =
            static_cast<std::byte>(static_cast<int>(values[i] / largest * 127 + 128.5F) ^ 128);
      detail::append_bytes(bytes, largest / 127);
    }
    return bytes;
  }

  static void decode(const UpdateTensor& tensor, const Bytes& bytes, std::span<float> values) {
    const std::size_t count = values.size();
    detail::require_code(bytes.size() == count + (count + block - 1) / block * 4, tensor);
    for (std::size_t i = 0; i < count; ++i) {
      values[i] = detail::value_at<float>(bytes, count + i / block * 4) *
                  static_cast<float>(static_cast<std::int8_t>(bytes[i]));
    }
  }

 private:
  static constexpr std::size_t block = 256;
};

/// Only the largest values of each tensor, in six bytes each.
struct TopKCodec {
  double share = 0.05;  ///< The share of the values that are sent, of which there is at least one.

  [[nodiscard]] std::string name() const {
    if (!(share > 0 && share <= 1))
      detail::fail({"TopKCodec: share is ", detail::short_text(share),
                    ", but must be above 0 and at most 1."});
    return "top " + detail::short_text(share);
  }

  [[nodiscard]] Bytes encode(const UpdateTensor& /*tensor*/, std::span<const float> values) const {
    std::vector<std::uint32_t> places(values.size());
    std::iota(places.begin(), places.end(), 0U);
    const auto kept = std::lround(std::ceil(share * static_cast<double>(values.size())));
    // The place breaks ties, so that every standard library keeps the same values.
    std::ranges::nth_element(places, places.begin() + kept, {}, [&](std::uint32_t place) {
      return std::pair{-std::abs(values[place]), place};
    });
    Bytes bytes;
    for (const std::uint32_t place : std::span{places}.first(detail::to_size(kept))) {
      detail::append_bytes(bytes, place);
      detail::append_bytes(bytes, bf16{values[place]});
    }
    return bytes;
  }

  static void decode(const UpdateTensor& tensor, const Bytes& bytes, std::span<float> values) {
    detail::require_code(bytes.size() % 6 == 0, tensor);
    for (std::size_t offset = 0; offset < bytes.size(); offset += 6) {
      const auto place = detail::value_at<std::uint32_t>(bytes, offset);
      detail::require_code(place < values.size(), tensor);
      values[place] = detail::value_at<bf16>(bytes, offset + 4);
    }
  }
};

/// Any `UpdateCodec`. By default there is none, and values travel as float32.
class AnyUpdateCodec {
 public:
  AnyUpdateCodec() = default;
  template <class Codec>
    requires(!std::same_as<Codec, AnyUpdateCodec> && UpdateCodec<Codec>)
  AnyUpdateCodec(const Codec& codec)
      : name_(codec.name()),
        encode_([codec](const UpdateTensor& tensor, std::span<const float> values) {
          return codec.encode(tensor, values);
        }),
        decode_([codec](const UpdateTensor& tensor, const Bytes& bytes, std::span<float> values) {
          codec.decode(tensor, bytes, values);
        }) {}

 private:
  friend class detail::FlatCodec;

  std::string name_ = "none";
  std::function<Bytes(const UpdateTensor&, std::span<const float>)> encode_;
  std::function<void(const UpdateTensor&, const Bytes&, std::span<float>)> decode_;
};

}  // namespace sennit
