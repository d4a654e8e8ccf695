#include <sys/resource.h>
#include <sys/wait.h>

#include <csignal>
#include <future>
#include <set>

#include <sennit/io.hpp>

#include "support/files.hpp"
#include "support/matchers.hpp"

namespace sennit::test {
namespace {

using Names = std::set<std::string>;

Names names_in(const fs::path& folder) {
  Names names;
  for (const auto& entry : fs::directory_iterator{folder}) names.insert(entry.path().filename());
  return names;
}

/// As on a file system that cannot make a file without a name.
std::error_code replace_through_named_draft(const fs::path& path, const std::string& text) {
  const std::array parts{std::as_bytes(std::span{text})};
  return detail::os::FileReplacement{path, parts, {}}.through_named_draft();
}

/// Runs `write` in a process that the system kills once a file has 1,000 bytes.
void kill_while(const auto& write) {
  const pid_t child = fork();
  if (child == 0) {
    const rlimit size{1000, 1000};
    setrlimit(RLIMIT_FSIZE, &size);
    static_cast<void>(std::signal(SIGXFSZ, [](int /*signal*/) { kill(getpid(), SIGKILL); }));
    write();
    _exit(0);
  }
  int status = 0;
  waitpid(child, &status, 0);
  REQUIRE(WIFSIGNALED(status));
}

TEST_CASE("a killed writer leaves the old file, and a later write removes its draft", "[files]") {
  const TemporaryFolder folder;
  const fs::path path = folder.path / "file";
  const std::string large(100'000, 'x');
  replace_file(path, "old");
  kill_while([&] { replace_file(path, large); });
#ifdef O_TMPFILE
  if (detail::os::OpenFile{folder.path, O_TMPFILE | O_WRONLY})
    CHECK(names_in(folder.path) == Names{"file"});
#endif
  for (int i = 0; i < 3; ++i) kill_while([&] { return replace_through_named_draft(path, large); });
  CHECK(names_in(folder.path).size() > 3);
  CHECK(contents(path) == "old");
  replace_file(folder.path / "other", "");
  CHECK(names_in(folder.path) == Names{"file", "other"});
}

TEST_CASE("a write leaves a live writer's draft alone", "[files]") {
  const TemporaryFolder folder;
  const detail::os::OpenFile draft{folder.path / ".sennit-draft-0", O_WRONLY | O_CREAT};
  REQUIRE(draft.try_lock());
  replace_file(folder.path / "file", "text");
  CHECK(names_in(folder.path) == Names{".sennit-draft-0", "file"});
  CHECK(contents(folder.path / ".sennit-draft-0").empty());
}

TEST_CASE("writers that share a folder each get their own contents", "[files][threads]") {
  const TemporaryFolder folder;
  const auto write = [&](int writer) {
    const fs::path path = folder.path / std::to_string(writer);
    for (int i = 0; i < 25; ++i) {
      const std::string text(1000 + i, static_cast<char>('a' + writer));
      if (writer % 2 == 0) replace_file(path, text);
      if (writer % 2 == 1 && replace_through_named_draft(path, text)) return false;
      if (contents(path) != text) return false;
    }
    return true;
  };
  std::array<std::future<bool>, 4> writers;
  for (int i = 0; i < 4; ++i) writers[i] = std::async(std::launch::async, write, i);
  for (std::future<bool>& writer : writers) CHECK(writer.get());
  CHECK(names_in(folder.path) == Names{"0", "1", "2", "3"});
}

TEST_CASE("a replaced file keeps its permissions", "[files]") {
  const TemporaryFolder folder;
  const fs::perms secret = fs::perms::owner_read | fs::perms::owner_write;
  replace_file(folder.path / "file", "old");
  fs::permissions(folder.path / "file", secret);
  replace_file(folder.path / "file", "new");
  CHECK(fs::status(folder.path / "file").permissions() == secret);
  CHECK_REFUSED(replace_file(folder.path / "none/file", ""), "none/file: cannot write");
}

}  // namespace
}  // namespace sennit::test
