#include <new>
#include <span>
#include <string>
#include <string_view>

#include <sennit/core/naming.hpp>
#include <sennit/io.hpp>

#include "support/files.hpp"
#include "support/matchers.hpp"

namespace sennit::test {
namespace {

TEST_CASE("an error has the code that it was given, or else invalid_argument", "[core]") {
  CHECK(Error{"text"}.code() == ErrorCode::invalid_argument);
  CHECK(Error{std::string{"text"}}.code() == ErrorCode::invalid_argument);
  const Error error{ErrorCode::device, "text"};
  CHECK(error.code() == ErrorCode::device);
  CHECK(error.what() == std::string{"text"});

  CHECK_CODE((Tensor{DataType::float32, Shape{-1}}), invalid_argument);
  CHECK_CODE((Tensor{DataType::float32, Shape(17, 1)}), limit_exceeded);
  CHECK_CODE((Tensor{DataType::float32, Shape{1 << 20, 1 << 20}}), limit_exceeded);
  CHECK_CODE(ThreadPool{0}, invalid_argument);
  CHECK_CODE(ThreadPool{5000}, limit_exceeded);
}

TEST_CASE("an error keeps its code when a name is put before its message", "[core]") {
  const auto lose_peer = [] { throw Error{ErrorCode::network, "gone."}; };
  const auto refuse = [] { throw Error{"wrong."}; };
  const auto exhaust = [] { throw std::bad_alloc{}; };
  CHECK_CODE(detail::naming("a", lose_peer), network);
  CHECK_CODE(detail::naming("a", refuse), invalid_argument);
  CHECK_CODE(detail::naming("a", exhaust), out_of_memory);
  CHECK_CODE(detail::naming_file("a", lose_peer), network);
  CHECK_CODE(detail::naming_file("a", refuse), malformed_file);
  CHECK_CODE(detail::naming_file("a", exhaust), out_of_memory);
  CHECK_REFUSED(detail::naming_file("a", refuse), "a: wrong.");
}

TEST_CASE("a reader's code tells a missing file from a damaged or an unsupported one", "[io]") {
  const TemporaryFolder folder;
  const fs::path path = folder.path / "file";
  CHECK_CODE(read_npy(path), io);
  CHECK_CODE(read_wav(folder.path), io);
  CHECK_CODE(replace_file(path / "below", "text"), io);

  write_npy(path, Array<float>{Shape{4}});
  CHECK_CODE(read_npy<int>(path), invalid_argument);
  CHECK_CODE(read_wav(path), malformed_file);
  CHECK_CODE(read_safetensors(path), malformed_file);
  std::string npy = contents(path);
  replace_file(path, npy.substr(0, npy.size() - 1));
  CHECK_CODE(read_npy(path), malformed_file);
  replace_file(path, npy.replace(npy.find("f4"), 2, "c8"));
  CHECK_CODE(read_npy(path), unsupported);

  const auto with_header = [](std::string_view header) {
    std::string file(8, '\0');
    file[0] = static_cast<char>(header.size());
    file += header;
    return parse_safetensors(std::as_bytes(std::span{file}));
  };
  CHECK_CODE(with_header(R"({"a":)"), malformed_file);
  CHECK_CODE(with_header(R"({"a":{"dtype":"F4"}})"), unsupported);
  CHECK_CODE(with_header(std::string(250, '[')), limit_exceeded);

  TensorDict dict;
  FileFormat{.name = "mine", .version = 2}.mark(dict);
  CHECK_CODE(FileFormat{.name = "mine"}.version_of(dict), unsupported);
}

}  // namespace
}  // namespace sennit::test
