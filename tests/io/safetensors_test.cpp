#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include <sennit/io.hpp>

#include "support/effort.hpp"
#include "support/files.hpp"
#include "support/matchers.hpp"
#include "support/random.hpp"

namespace sennit::test {
namespace {

using Shape = std::vector<std::int64_t>;

/// Written by the safetensors package, from tests/rnn/make_samples.py.
const fs::path sample = SENNIT_TEST_SOURCE_DIR "/io/samples/types.safetensors";

TensorDict parse(const std::string& bytes) {
  return parse_safetensors(std::as_bytes(std::span{bytes}));
}

std::string file(const std::string& header, std::size_t data_bytes = 4) {
  const std::uint64_t size = header.size();
  return std::string{reinterpret_cast<const char*>(&size), 8} + header +
         std::string(data_bytes, '\0');
}

std::string entry(const std::string& name, const std::string& shape = "[1]",
                  const std::string& offsets = "[0,4]", const std::string& dtype = "\"F32\"") {
  return '"' + name + R"(":{"dtype":)" + dtype + ",\"shape\":" + shape +
         ",\"data_offsets\":" + offsets + '}';
}

TEST_CASE("every type of the safetensors package reads as its values", "[files]") {
  const TensorDict dict = read_safetensors(sample);
  const Array<float> counting{{0, 1, 2, 3, 4, 5}, {2, 3}};
  for (const char* name :
       {"uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64"}) {
    CHECK(dict.get(name) == counting);
  }
  CHECK(dict.get<std::int32_t>("bool") == Array<std::int32_t>{{0, 1, 1, 1, 1, 1}, {2, 3}});
  CHECK(dict.get("scalar") == Array<float>{{2.5F}, {}});
  CHECK(dict.shape("empty") == Shape{0, 3});
  CHECK(dict.get<bf16>("bfloat16")[5] == 5);
  CHECK(dict.dtype("float16") == "F16");
  CHECK(dict.metadata.at("format") == "pt");
  CHECK(dict.names().size() == 14);
  CHECK_REFUSED(dict.get<std::uint8_t>("é \"😀\"\n"), "value 1", "is -1", "U8");
  CHECK_REFUSED(dict.get<std::int32_t>("float32"), "F32", "cannot be read as I32");
  CHECK_REFUSED(dict.get("float8_e4m3fn"), "F8_E4M3");
  CHECK_REFUSED(dict.get("other"), "no tensor \"other\"");
}

TEST_CASE("a written safetensors file reads back whole, and has the format's own bytes",
          "[files]") {
  const TemporaryFolder folder;
  const fs::path path = folder.path / "a.safetensors";
  TensorDict dict = read_safetensors(sample);
  dict.metadata[R"(a "b"\)"] = "\x01\t";
  dict.set("halves", std::vector{f16{1}, f16{-2}}, {2});
  write_safetensors(path, dict);
  CHECK(read_safetensors(path) == dict);

  TensorDict small;
  write_safetensors(path, small);
  CHECK(contents(path) == file("{}      ", 0));
  small.set("a", std::vector<std::int8_t>{0}, {1});
  small.set("b", std::vector<float>{0}, {1, 1});
  write_safetensors(path, small);
  const std::string written = contents(path);
  CHECK(written ==
        file('{' + entry("b", "[1,1]") + ',' + entry("a", "[1]", "[4,5]", "\"I8\"") + "}    ", 5));

  CHECK_REFUSED(small.set("c", std::vector<float>{0}, {2}), "c holds 1", "needs 2");
  small.metadata["bad"] = "\xff";
  CHECK_REFUSED(write_safetensors(path, small), "UTF-8");
  dict.set("__metadata__", std::vector<float>{0}, {1});
  CHECK_REFUSED(write_safetensors(path, dict), "__metadata__");
  CHECK(contents(path) == written);
}

TEST_CASE("a header may be spelled in any way that JSON allows") {
  const TensorDict dict =
      parse(file("\xef\xbb\xbf {\r\n\t\"\\u00e9\\ud83d\\ude00\\/\" : { \"data_offsets\" : [ 0 , 4 "
                 "] , \"more\" : [ -1.5e+3, true, null, {} ],"
                 " \"shape\" : [ ] , \"dtype\" : \"F32\" } , \"__metadata__\" : null }\n"));
  CHECK(dict.names() == std::vector<std::string>{"é😀/"});
}

TEST_CASE("a damaged safetensors file is refused with the reason") {
  CHECK_REFUSED(parse(""), "an empty file");
  CHECK_REFUSED(parse("version https://git-lfs.github.com/spec/v1\n"), "Git LFS pointer");
  CHECK_REFUSED(parse("\n<!DOCTYPE html><html></html>"), "HTML page");
  CHECK_REFUSED(parse("PK\x03\x04 and so on"), "torch.save");
  CHECK_REFUSED(parse(std::string(16, '\xff')), "18446744073709551615", "16 bytes");
  CHECK_REFUSED(parse(file("[]")), "must be a JSON object");
  for (const char* header :
       {"{", "{} x", "{\"a\":1,}", "{a:1}", "{\"a\" 1}", "{\"a\":01}", "{\"a\":1.}", "{\"a\":[1,]}",
        "{\"a\":NaN}", R"({"\x":1})", R"({"\ud800":1})", R"({"\u12":1})", "{\"\n\":1}",
        "{\"\xc0\x80\":1}", "{\"a"}) {
    CHECK_REFUSED(parse(file(header)), "not valid JSON");
  }
  CHECK_REFUSED(parse(file(std::string(100'000, '['))), "nested");
  const auto with = [](const std::string& entries, std::size_t bytes = 4) {
    return parse(file('{' + entries + '}', bytes));
  };
  CHECK_REFUSED(with(entry("a"), 3), "\"a\" ends at byte 4", "cut off");
  CHECK_REFUSED(with(entry("a"), 5), "take 4 bytes", "has 5");
  CHECK_REFUSED(with(entry("a", "[2]")), "\"a\"", "needs 8 bytes");
  CHECK_REFUSED(with(entry("a", "[-1]")), "integers", "shape");
  CHECK_REFUSED(with(entry("a", "[1.0]")), "integers", "shape");
  CHECK_REFUSED(with(entry("a", "[4294967296,4294967296]")), "overflows");
  CHECK_REFUSED(with(entry("a", "[1]", "[0]")), "two data_offsets");
  CHECK_REFUSED(with(entry("a", "[1]", "[4,8]"), 8), "starts at byte 4");
  CHECK_REFUSED(with(entry("a", "[1]", "[0,4]", "\"F33\"")), "F33");
  CHECK_REFUSED(with(entry("a") + ',' + entry("b")), "must follow the one before");
  CHECK_REFUSED(with(entry("a") + ',' + entry("a", "[1]", "[4,8]"), 8), "comes twice");
  CHECK_REFUSED(with("\"a\":1"), "must have a dtype");
  CHECK_REFUSED(with(R"("__metadata__":{"k":1})", 0), "\"k\"", "string");
  CHECK_REFUSED(read_safetensors("/no/such.safetensors"), "/no/such.safetensors");
}

TEST_CASE("every cut of a safetensors file is refused, and changed bytes do no harm", "[files]") {
  const std::string whole = contents(sample);
  for (std::size_t size = 0; size < whole.size(); ++size)
    REQUIRE_THROWS_AS(parse(whole.substr(0, size)), Error);
  Random random{1};
  std::int64_t refused = 0;
  for (std::int64_t trial = 0; trial < cases(2000); ++trial) {
    std::string changed = whole;
    changed[random.between(0, std::ssize(whole) - 1)] = static_cast<char>(random.between(0, 255));
    try {
      static_cast<void>(parse(changed).get<double>("int16"));
    } catch (const Error&) {
      ++refused;
    }
  }
  CHECK(refused > cases(2000) / 3);
}

}  // namespace
}  // namespace sennit::test
