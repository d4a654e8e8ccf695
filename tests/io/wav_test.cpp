#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include <sennit/io.hpp>

#include "support/matchers.hpp"

namespace sennit::test {
namespace {

std::string number(std::uint64_t value, int bytes) {
  std::string text;
  for (int i = 0; i < bytes; ++i) text += static_cast<char>(value >> (8 * i));
  return text;
}

std::string chunk(const std::string& name, const std::string& body) {
  return name + number(body.size(), 4) + body + std::string(body.size() % 2, '\0');
}

std::string format(int encoding, int channels, int bits, const std::string& more = "") {
  return chunk("fmt ", number(encoding, 2) + number(channels, 2) + number(8000, 4) +
                           number(1000 * channels * bits, 4) + number(channels * bits / 8, 2) +
                           number(bits, 2) + more);
}

std::string wav(const std::string& chunks) { return chunk("RIFF", "WAVE" + chunks); }

Audio audio_of(const std::string& bytes) { return parse_wav(std::as_bytes(std::span{bytes})); }

TEST_CASE("WAV files of every width give the same samples") {
  const Array<float> expected{{-1, 0.5F, 0, -0.25F}, {2, 2}};
  for (const int bits : {8, 16, 24, 32}) {
    std::string data;
    for (const float value : expected) {
      data += number(static_cast<std::int64_t>(std::ldexp(value, bits - 1)) + (bits == 8 ? 128 : 0),
                     bits / 8);
    }
    const std::string extensible =
        format(0xfffe, 2, bits,
               number(22, 2) + number(bits, 2) + number(3, 4) + number(1, 8) + number(0, 8));
    for (const std::string& header :
         {format(1, 2, bits), chunk("LIST", "odd") + extensible + chunk("fact", "1234")}) {
      const Audio audio = audio_of(wav(header + chunk("data", data) + chunk("id3 ", "tag")));
      CHECK(audio.samples == expected);
      CHECK(audio.sample_rate == 8000);
    }
    CHECK(audio_of(wav(format(1, 2, bits) + "data\xff\xff\xff\xff" + data)).samples ==
          expected);  // piped
  }
  CHECK(
      audio_of(wav(format(3, 1, 32) + chunk("data", number(std::bit_cast<std::uint32_t>(1.5F), 4))))
          .samples[0] == 1.5F);
  CHECK(
      audio_of(wav(format(3, 1, 64) + chunk("data", number(std::bit_cast<std::uint64_t>(1.5), 8))))
          .samples[0] == 1.5F);
}

TEST_CASE("a damaged or compressed WAV file is refused with the reason") {
  const std::string data = chunk("data", "1234");
  const std::string whole = wav(format(1, 1, 16) + data);
  for (std::size_t size = 0; size < whole.size(); ++size)
    REQUIRE_THROWS_AS(audio_of(whole.substr(0, size)), Error);
  CHECK_REFUSED(audio_of(whole.substr(0, whole.size() - 2)), "\"data\" has 4 bytes", "cut off");
  CHECK_REFUSED(audio_of("ID3 and an MP3 file"), "must be a WAV file");
  CHECK_REFUSED(audio_of(wav(data)), "\"fmt \"");
  CHECK_REFUSED(audio_of(wav(format(7, 1, 8) + data)), "encoding is 7");
  CHECK_REFUSED(audio_of(wav(format(3, 1, 16) + data)), "16 bits");
  CHECK_REFUSED(audio_of(wav(format(1, 0, 16) + data)), "channels is 0");
  CHECK_REFUSED(audio_of(wav(format(1, 1, 24) + data)), "4 bytes", "whole frames of 3");
}

}  // namespace
}  // namespace sennit::test
