#include <span>
#include <string>
#include <vector>

#include <sennit/io.hpp>

#include "support/files.hpp"
#include "support/matchers.hpp"

namespace sennit::test {
namespace {

constexpr FileFormat notes_format{.name = "notes", .version = 3, .checksummed_since = 2};

TensorDict marked_notes() {
  TensorDict dict;
  notes_format.mark(dict);
  dict.metadata["text"] = "two\nlines \x1f";
  dict.set("values", std::vector<float>{1, 2, 3}, {3});
  dict.set("nothing", std::vector<std::int8_t>{}, {0});
  return dict;
}

TEST_CASE("the checksum is CRC-64/XZ, however the bytes are cut up", "[files]") {
  // The check value of the catalogue of CRCs, which `xz --list -vv` also prints.
  CHECK(detail::Crc64{}.add("123456789").value() == 0x995dc9bbdf1939faU);
  CHECK(detail::Crc64{}.add("1234").add("").add("56789").value() == 0x995dc9bbdf1939faU);
}

TEST_CASE("a marked dict reads back equal, and can be changed and written again", "[files]") {
  const TemporaryFolder folder;
  write_safetensors(folder.path / "notes", marked_notes());
  TensorDict dict = read_safetensors(folder.path / "notes");
  CHECK(dict == marked_notes());
  dict.erase("values");
  write_safetensors(folder.path / "notes", dict);
  CHECK(notes_format.version_of(read_safetensors(folder.path / "notes")) == 3);
}

TEST_CASE("every flipped bit of a file with a checksum is refused", "[files]") {
  const TemporaryFolder folder;
  write_safetensors(folder.path / "notes", marked_notes());
  const std::string whole = contents(folder.path / "notes");
  for (std::size_t bit = 0; bit < 8 * whole.size(); ++bit) {
    CAPTURE(bit);
    std::string damaged = whole;
    damaged[bit / 8] = static_cast<char>(damaged[bit / 8] ^ (1 << bit % 8));
    REQUIRE_THROWS_AS(notes_format.version_of(parse_safetensors(std::as_bytes(std::span{damaged}))),
                      Error);
  }
}

TEST_CASE("only the versions from before the checksum may lack one", "[files]") {
  TensorDict dict;
  CHECK(notes_format.version_of(dict) == 0);
  dict.metadata["notes"] = "1";
  CHECK(notes_format.version_of(dict) == 1);
  dict.metadata["notes"] = "2";
  CHECK_REFUSED(notes_format.version_of(dict), "notes version 2", "no checksum");
  dict.metadata["notes"] = "4";
  CHECK_REFUSED(notes_format.version_of(dict), "notes version 4", "up to 3");
}

}  // namespace
}  // namespace sennit::test
