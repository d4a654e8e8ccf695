// Files on Windows: their names, their sizes, mappings, and replacing them.

#include <windows.h>
//
#include <sddl.h>

#include <sennit/io.hpp>
//
#include <sennit/core/hide_macros.inl>
//
#include <array>
#include <atomic>
#include <future>
#include <set>

#include <sennit/io/file_contents.hpp>

#include "support/files.hpp"
#include "support/matchers.hpp"

namespace sennit::test {
namespace {

namespace os = detail::os;
using Names = std::set<std::wstring>;

Names names_in(const fs::path& folder) {
  Names names;
  for (const auto& entry : fs::directory_iterator{folder})
    names.insert(entry.path().filename().native());
  return names;
}

std::string text_of(const fs::path& path) {
  return std::string{detail::as_text(detail::read_file(path))};
}

TEST_CASE("a path may have any characters, and a message gives it in UTF-8", "[files]") {
  const TemporaryFolder folder;
  const fs::path inner = folder.path / L"Gr\u00fc\u00dfe \u6a21\u578b";
  const std::wstring name = L"\u0432\u0435\u0441 \U0001f9e0.npy";
  fs::create_directory(inner);
  const Array<float> values{{1, 2, 3}, {3}};
  write_npy(inner / name, values);
  write_npy(inner / name, values);
  CHECK(names_in(inner) == Names{name});
  CHECK(read_npy(inner / name) == values);
  CHECK_REFUSED(read_wav(inner / name), "Gr\u00fc\u00dfe \u6a21\u578b", "\U0001f9e0.npy");
  CHECK(os::path_from_text("\u0432\u0435\u0441 \U0001f9e0.npy").native() == name);
  // Half of a surrogate pair is a valid name, but is not Unicode.
  CHECK_REFUSED(read_npy(inner / std::wstring(1, wchar_t{0xd800})), "\ufffd", "cannot read");
  CHECK(os::path_from_text("a\xff").native() == L"a\ufffd");
}

TEST_CASE("a path may be relative, have either slash, or be longer than 260 characters",
          "[files]") {
  const TemporaryFolder folder;
  const fs::path earlier = fs::current_path();
  fs::current_path(folder.path);
  fs::create_directory("a");
  replace_file("a/../a\\file", "relative");
  CHECK(text_of(folder.path / "a" / "file") == "relative");
  std::error_code error;
  const fs::path real = os::real_path("a/./file", error);
  fs::current_path(earlier);
  CHECK(real.native() == (os::real_path(folder.path, error) / "a" / "file").native());
  CHECK(text_of(real) == "relative");

  const fs::path deep = folder.path / std::wstring(150, L'd');
  const fs::path path = deep / std::wstring(200, L'f');
  fs::create_directory(deep);
  replace_file(path, "old");
  replace_file(path, "new");
  CHECK(text_of(path) == "new");
  CHECK(DeleteFileW(os::SystemPath{path}.text().c_str()));
  CHECK(os::SystemPath{L"C:/a/../b"}.text() == LR"(\\?\C:\b)");
  CHECK(os::SystemPath{LR"(\\?\C:\b)"}.text() == LR"(\\?\C:\b)");
}

TEST_CASE("bytes that text mode would change are kept", "[files]") {
  const TemporaryFolder folder;
  const std::string bytes{"a\nb\r\n\x1a\0c", 8};
  replace_file(folder.path / "file", bytes);
  CHECK(contents(folder.path / "file") == bytes);
  CHECK(text_of(folder.path / "file") == bytes);
  CHECK(detail::FileContents::of_file(folder.path / "file").text() == bytes);
}

TEST_CASE("a device is written as it is, and is not read", "[files]") {
  CHECK_NOTHROW(replace_file("NUL", "text"));
  CHECK_REFUSED(read_npy("NUL"), "a pipe or a device");
}

TEST_CASE("a file of 5 GiB is read and mapped at any offset", "[files]") {
  const TemporaryFolder folder;
  const fs::path path = folder.path / "large";
  constexpr std::int64_t gibibyte = std::int64_t{1} << 30;
  constexpr std::array offsets{2 * gibibyte - 4, 4 * gibibyte - 4, 5 * gibibyte - 8};
  const auto text_at = [](std::int64_t offset) { return std::to_string(offset).substr(0, 8); };
  {
    const os::OpenFile file{path, {.access = GENERIC_WRITE, .disposition = CREATE_NEW}};
    for (const std::int64_t offset : offsets) {
      REQUIRE(SetFilePointerEx(file.handle(), {.QuadPart = offset}, nullptr, FILE_BEGIN));
      const std::string text = text_at(offset);
      REQUIRE_FALSE(file.write(std::array{std::as_bytes(std::span{text})}));
    }
  }
  const detail::InputFile file{path};
  REQUIRE(file.size() == 5 * gibibyte);
  const os::FileMapping mapping{file.handle(), detail::to_size(file.size())};
  REQUIRE(mapping);
  for (const std::int64_t offset : offsets) {
    std::array<std::byte, 8> bytes{};
    file.read(offset, bytes);
    CHECK(detail::as_text(bytes) == text_at(offset));
    CHECK(mapping.text().substr(detail::to_size(offset), 8) == text_at(offset));
    mapping.release_pages();
  }
  std::array<std::byte, 16> bytes{};
  CHECK(file.read_some(file.size() - 3, bytes) == 3);
  CHECK(file.read_some(file.size() + 3, bytes) == 0);
}

TEST_CASE("a file of over 2 GiB is written and read whole", "[files]") {
  const TemporaryFolder folder;
  // The period of the contents divides no power of two, so a misplaced piece shows.
  std::vector<std::byte> part((std::size_t{33} << 20U) + 1);
  for (std::size_t i = 0; i < part.size(); i += 251) part[i] = static_cast<std::byte>(i | 1U);
  const std::vector<std::span<const std::byte>> parts(63, part);
  detail::write_file(folder.path / "large", parts);
  const detail::InputFile file{folder.path / "large"};
  const std::size_t bytes = parts.size() * part.size();
  REQUIRE(detail::to_size(file.size()) == bytes);
  auto read = detail::TensorStorage::for_weights(bytes);
  file.read(0, {read.data(), bytes});
  for (std::size_t at = 0; at < bytes; at += part.size())
    CHECK(std::memcmp(read.data() + at, part.data(), part.size()) == 0);
}

TEST_CASE("an empty file has no mapping, and is read all the same", "[files]") {
  const TemporaryFolder folder;
  replace_file(folder.path / "empty", "");
  CHECK(detail::FileContents::of_file(folder.path / "empty").text().empty());
}

TEST_CASE("a write removes a killed writer's draft, and leaves a live one's alone", "[files]") {
  const TemporaryFolder folder;
  const os::OpenFile live{
      folder.path / ".sennit-draft-0",
      {.access = GENERIC_WRITE | DELETE, .sharing = FILE_SHARE_READ, .disposition = CREATE_NEW}};
  REQUIRE(live);
  for (const char* name : {".sennit-draft-1", ".sennit-draft-30", ".sennit-draft-60"})
    std::ofstream{folder.path / name} << "left behind";
  replace_file(folder.path / "file", "text");
  CHECK(names_in(folder.path) == Names{L".sennit-draft-0", L"file"});
  CHECK(live.version().value().bytes == 0);
}

TEST_CASE("a file that cannot be replaced stays whole, and no draft is left", "[files]") {
  const TemporaryFolder folder;
  const fs::path path = folder.path / "file";
  replace_file(path, "old");
  SECTION("another program has it open") {
    const std::ifstream reader{path};
    CHECK_REFUSED(replace_file(path, "new"), "cannot write");
  }
  SECTION("the path is a folder, or its folder is missing") {
    CHECK_CODE(replace_file(folder.path, "new"), io);
    CHECK_CODE(replace_file(folder.path / "none/file", "new"), io);
  }
  CHECK(contents(path) == "old");
  CHECK(names_in(folder.path) == Names{L"file"});
}

TEST_CASE("a write waits for a program that holds the file for a moment", "[files][threads]") {
  const TemporaryFolder folder;
  const fs::path path = folder.path / "file";
  replace_file(path, "old");
  std::ifstream reader{path};
  auto writer = std::async(std::launch::async, [&] { replace_file(path, "new"); });
  while (names_in(folder.path).size() == 1 &&
         writer.wait_for(std::chrono::milliseconds{1}) != std::future_status::ready) {
  }
  std::this_thread::sleep_for(std::chrono::milliseconds{50});
  reader.close();
  CHECK_NOTHROW(writer.get());
  CHECK(contents(path) == "new");
}

TEST_CASE("a file that the library has open keeps its contents when it is written", "[files]") {
  const TemporaryFolder folder;
  const fs::path path = folder.path / "file";
  replace_file(path, "old");
  const detail::InputFile open{path};
  // NTFS replaces an open file. Wine 8, like FAT, refuses.
  const std::string code = code_thrown_by([&] { replace_file(path, "new"); });
  CHECK((code == "no error" || code == "io"));
  CHECK(text_of(path) == (code == "io" ? "old" : "new"));
  std::array<std::byte, 3> bytes{};
  open.read(0, bytes);
  CHECK(detail::as_text(bytes) == "old");
}

TEST_CASE("writers that share a folder each get their own contents", "[files][threads]") {
  const TemporaryFolder folder;
  const auto write = [&](int writer) {
    const fs::path path = folder.path / std::to_string(writer);
    for (int i = 0; i < 25; ++i) {
      const std::string text(1000 + i, static_cast<char>('a' + writer));
      replace_file(path, text);
      if (contents(path) != text) return false;
    }
    return true;
  };
  std::array<std::future<bool>, 4> writers;
  for (int i = 0; i < 4; ++i) writers[i] = std::async(std::launch::async, write, i);
  for (std::future<bool>& writer : writers) CHECK(writer.get());
  CHECK(names_in(folder.path) == Names{L"0", L"1", L"2", L"3"});
}

TEST_CASE("a replaced file keeps its access list", "[files]") {
  const TemporaryFolder folder;
  const fs::path path = folder.path / "file";
  const auto access_list = [&] { return os::permissions_of(os::SystemPath{path}); };
  replace_file(path, "old");
  const std::vector<std::byte> usual = access_list();
  // Wine's user is an administrator, and only they may now use the file.
  void* secret = nullptr;
  REQUIRE(ConvertStringSecurityDescriptorToSecurityDescriptorW(L"D:P(A;;FA;;;BA)", SDDL_REVISION_1,
                                                               &secret, nullptr));
  REQUIRE(SetFileSecurityW(path.c_str(), DACL_SECURITY_INFORMATION, secret));
  LocalFree(secret);
  const std::vector<std::byte> changed = access_list();
  REQUIRE(changed != usual);
  replace_file(path, "new");
  CHECK(contents(path) == "new");
  CHECK(access_list() == changed);
}

}  // namespace
}  // namespace sennit::test
