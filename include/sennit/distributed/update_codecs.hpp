#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <cstring>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include <sennit/core/half.hpp>
#include <sennit/core/tensor.hpp>
#include <sennit/distributed/wire.hpp>

namespace sennit {

/// The trained parameter that some values belong to.
struct UpdateTensor {
  std::string name;
  Shape shape;
};

/// Shortens one tensor's part of an update, or of the change of the server's weights, for the wire.
///
/// `encode` gets finite values. `decode` gets zeros to write to, must give the same bits on every
/// rank, and throws if the bytes make no sense. A codec keeps no state: what it loses is fed back
/// into the sender's next message (*error feedback*), so its error must be smaller than the values.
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

/// Rounds `value` to the nearest of the 255 levels from -`largest` to `largest`.
inline std::byte to_level(float value, float largest) {
  return static_cast<std::byte>(static_cast<unsigned>(value / largest * 127 + 128.5F) ^ 128U);
}

inline float from_level(std::byte level, float largest) {
  return largest / 127 * static_cast<float>(static_cast<std::int8_t>(level));
}

inline float largest_of(std::span<const float> values) {
  float largest = 0;
  for (const float value : values) largest = std::max(largest, std::abs(value));
  return largest;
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
      const float largest = detail::largest_of(values.subspan(first, end - first));
      for (std::size_t i = first; i < end && largest > 0; ++i)
        bytes[i] = detail::to_level(values[i], largest);
      detail::append_bytes(bytes, largest);
    }
    return bytes;
  }

  static void decode(const UpdateTensor& tensor, const Bytes& bytes, std::span<float> values) {
    const std::size_t count = values.size();
    detail::require_code(bytes.size() == count + (count + block - 1) / block * 4, tensor);
    for (std::size_t i = 0; i < count; ++i) {
      values[i] =
          detail::from_level(bytes[i], detail::value_at<float>(bytes, count + i / block * 4));
    }
  }

 private:
  static constexpr std::size_t block = 256;
};

/// Only the largest values of each tensor, in about two bytes each: the gap since the last one,
/// and one of 255 levels.
struct TopKCodec {
  double share = 0.2;  ///< The share of the values that are sent, of which there is at least one.

  [[nodiscard]] std::string name() const {
    if (!(share > 0 && share <= 1))
      detail::fail({"TopKCodec: share is ", detail::short_text(share),
                    ", but must be above 0 and at most 1."});
    return "top " + detail::short_text(share);
  }

  [[nodiscard]] Bytes encode(const UpdateTensor& /*tensor*/, std::span<const float> values) const {
    std::vector<float> sizes(values.size());
    std::ranges::transform(values, sizes.begin(), [](float value) { return std::abs(value); });
    const float largest = detail::largest_of(sizes);
    Bytes bytes;
    detail::append_bytes(bytes, largest);
    if (largest == 0) return bytes;
    const auto kept = std::llround(std::ceil(share * static_cast<double>(values.size())));
    const auto last_kept = sizes.begin() + kept - 1;
    std::ranges::nth_element(sizes, last_kept, std::greater{});
    auto ties_left = 1 + std::count(sizes.begin(), last_kept, *last_kept);
    for (std::size_t i = 0, next = 0; i < values.size(); ++i) {
      const float size = std::abs(values[i]);
      if (size == 0 || size < *last_kept || (size == *last_kept && ties_left-- <= 0)) continue;
      detail::append_varint(bytes, i - next);
      bytes.push_back(detail::to_level(values[i], largest));
      next = i + 1;
    }
    return bytes;
  }

  static void decode(const UpdateTensor& tensor, const Bytes& bytes, std::span<float> values) {
    detail::require_code(bytes.size() >= 4, tensor);
    const auto largest = detail::value_at<float>(bytes, 0);
    for (auto rest = std::span{bytes}.subspan(4); !rest.empty(); rest = rest.subspan(1)) {
      const std::uint64_t gap = detail::take_varint(rest).value_or(values.size());
      detail::require_code(gap < values.size() && !rest.empty(), tensor);
      values[gap] = detail::from_level(rest[0], largest);
      values = values.subspan(gap + 1);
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
