#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include <sennit/core/array.hpp>
#include <sennit/core/error.hpp>
#include <sennit/core/sizes.hpp>
#include <sennit/io/file.hpp>
#include <sennit/io/sniff.hpp>

namespace sennit {

struct Audio {
  std::int64_t sample_rate = 0;  ///< Frames a second.
  Array<float> samples{};        ///< [frames, channels]; integers are scaled to [-1, 1).
};

namespace detail {

inline std::uint64_t little_endian(std::string_view bytes) {
  std::uint64_t value = 0;
  for (std::size_t i = bytes.size(); i-- > 0;)
    value = value << 8U | static_cast<unsigned char>(bytes[i]);
  return value;
}

inline float wav_sample(std::string_view bytes, bool floating) {
  const std::uint64_t bits = little_endian(bytes);
  if (floating) {
    return bytes.size() == 4 ? std::bit_cast<float>(static_cast<std::uint32_t>(bits))
                             : static_cast<float>(std::bit_cast<double>(bits));
  }
  // Only 8-bit samples are unsigned.
  const std::uint64_t centred = bytes.size() == 1 ? bits ^ 0x80U : bits;
  return static_cast<float>(static_cast<std::int32_t>(centred << (32 - 8 * bytes.size()))) *
         0x1p-31F;
}

inline Audio decode_wav_samples(std::string_view source, std::string_view format,
                                std::string_view data) {
  if (format.size() < 16)
    fail(ErrorCode::malformed_file,
         {source, ": a \"fmt \" chunk of 16 bytes or more must come before the samples."});
  const auto field = [&](std::size_t at, std::size_t size) {
    return static_cast<int64_t>(little_endian(format.substr(at, size)));
  };
  const int64_t encoding =
      field(0, 2) == 0xfffe && format.size() >= 26 ? field(24, 2) : field(0, 2);
  const int64_t channels = field(2, 2);
  const int64_t bytes = ceil_div(field(14, 2), 8);
  const bool floating = encoding == 3;
  if (floating ? bytes != 4 && bytes != 8 : encoding != 1 || bytes < 1 || bytes > 4) {
    fail(ErrorCode::unsupported,
         {source, ": the encoding is ", encoding, " with ", field(14, 2),
          " bits, but must be 1 (PCM) with up to 32 bits, or 3 (float) with 32 or 64."});
  }
  require_in_range({source, "the number of channels"}, channels, 1);
  require_in_range({source, "the sample rate"}, field(4, 4), 1);
  if (field(12, 2) != channels * bytes) {
    fail(ErrorCode::malformed_file,
         {source, ": a frame is said to take ", field(12, 2), " bytes, but ", channels,
          " channels need ", channels * bytes, "."});
  }
  if (std::ssize(data) % (channels * bytes) != 0) {
    fail(ErrorCode::malformed_file,
         {source, ": the samples take ", data.size(), " bytes, but must be whole frames of ",
          channels * bytes, "."});
  }
  Audio audio{field(4, 4),
              Array<float>{std::array{std::ssize(data) / (channels * bytes), channels}}};
  for (std::size_t i = 0; i < audio.samples.size(); ++i) {
    audio.samples[i] = wav_sample(data.substr(i * to_size(bytes), to_size(bytes)), floating);
  }
  return audio;
}

inline Audio decode_wav(std::string_view source, std::span<const std::byte> bytes) {
  std::string_view rest{reinterpret_cast<const char*>(bytes.data()), bytes.size()};
  if (rest.size() < 12 || !rest.starts_with("RIFF") || rest.substr(8, 4) != "WAVE") {
    const char* other = guess_other_format(rest);
    fail(ErrorCode::malformed_file,
         {source, ": this is ", other != nullptr ? other : "no RIFF WAVE file",
          ", but must be a WAV file."});
  }
  std::string_view format;
  for (rest.remove_prefix(12); rest.size() >= 8;) {
    const std::string_view name = rest.substr(0, 4);
    std::uint64_t size = little_endian(rest.substr(4, 4));
    rest.remove_prefix(8);
    // A program that writes to a pipe cannot go back to fill the size in, and leaves a huge one.
    if (name == "data" && size > rest.size() && size >= 0x7fff0000) size = rest.size();
    if (size > rest.size()) {
      fail(ErrorCode::malformed_file,
           {source, ": the chunk \"", printable(name), "\" has ", size, " bytes, but only ",
            rest.size(), " are left; the file may have been cut off."});
    }
    const std::string_view chunk = rest.substr(0, static_cast<std::size_t>(size));
    if (name == "data") return decode_wav_samples(source, format, chunk);
    if (name == "fmt ") format = chunk;
    rest.remove_prefix(std::min(chunk.size() + chunk.size() % 2, rest.size()));
  }
  fail(ErrorCode::malformed_file,
       {source, ": there is no \"data\" chunk; the file may have been cut off."});
}

}  // namespace detail

/// Reads a WAV file of 8- to 32-bit PCM, or of 32- or 64-bit floats, with any number of channels.
[[nodiscard]] inline Audio read_wav(const std::filesystem::path& path) {
  return detail::decode_wav(detail::os::path_text(path), detail::read_file(path));
}

/// Reads audio as `read_wav` does, from a file's bytes in memory.
[[nodiscard]] inline Audio parse_wav(std::span<const std::byte> bytes) {
  return detail::decode_wav("parse_wav", bytes);
}

}  // namespace sennit
