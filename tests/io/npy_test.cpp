#ifndef _WIN32
#include <sys/resource.h>
#include <unistd.h>
#endif

#include <algorithm>
#include <bit>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <limits>
#include <span>
#include <string>
#include <vector>

#include <sennit/io.hpp>
#include <sennit/io/npy_tensor.hpp>

#include "support/effort.hpp"
#include "support/files.hpp"
#include "support/matchers.hpp"
#include "support/random.hpp"

namespace sennit::test {
namespace {

const fs::path samples = SENNIT_TEST_SOURCE_DIR "/io/samples";

template <class T = float>
Array<T> parse(const std::string& bytes) {
  return parse_npy<T>(std::as_bytes(std::span{bytes}));
}

std::string npy(const std::string& dictionary, const std::string& data = std::string(8, '\0')) {
  return "\x93NUMPY\1" + std::string{'\0', static_cast<char>(dictionary.size()), '\0'} +
         dictionary + data;
}

std::string npy_of(const std::string& type, const std::string& shape,
                   const std::string& data = std::string(8, '\0')) {
  return npy("{'descr': " + type + ", 'fortran_order': False, 'shape': " + shape + "}", data);
}

/// What make_samples.py stores in every form.
Array<float> counting() {
  Array<float> array{{2, 3, 4}};
  for (std::size_t i = 0; i < array.size(); ++i) array[i] = static_cast<float>(i) - 5;
  return array;
}

TEST_CASE("NumPy's files give the same values in every order, type and version", "[files]") {
  const char* name = GENERATE("plain", "fortran", "float64", "float16", "big_endian", "int8",
                              "int32", "version2", "version3", "fortran_big_endian_int64");
  CAPTURE(name);
  CHECK(read_npy(samples / (name + std::string{".npy"})) == counting());
}

TEST_CASE("scalars, empty arrays and bools are read", "[files]") {
  CHECK(read_npy<std::int64_t>(samples / "scalar.npy") ==
        Array<std::int64_t>{{(1LL << 60) + 1}, {}});
  CHECK(read_npy(samples / "empty.npy").shape() == std::vector<std::int64_t>{3, 0});
  CHECK(read_npy<std::uint8_t>(samples / "bool.npy") == Array<std::uint8_t>{{1, 0, 1}, {3}});
}

TEST_CASE("what is written is byte for byte what NumPy writes", "[files]") {
  const TemporaryFolder folder;
  const fs::path path = folder.path / "out.npy";
  write_npy(path, counting());
  CHECK(contents(path) == contents(samples / "plain.npy"));
  write_npy(path, std::vector<std::int64_t>{(1LL << 60) + 1}, {});
  CHECK(contents(path) == contents(samples / "scalar.npy"));
  write_npy(path, std::vector<std::int8_t>{1, 2, 3}, {3});
  CHECK(contents(path) == contents(samples / "vector.npy"));
  write_npy(path, Array<float>{{3, 0}});
  CHECK(contents(path) == contents(samples / "empty.npy"));
}

template <class T>
Tensor limits_of() {
  return {std::vector{std::numeric_limits<T>::lowest(), std::numeric_limits<T>::max()}, {2}};
}

TEST_CASE("a tensor has its file's type, and is written as NumPy writes it", "[files]") {
  const TemporaryFolder folder;
  for (const Tensor& limits :
       {Tensor{std::vector{f16{-65504}, f16{65504}}, {2}}, limits_of<double>(),
        limits_of<std::int8_t>(), limits_of<std::int16_t>(), limits_of<std::uint8_t>(),
        limits_of<std::uint16_t>(), limits_of<std::uint32_t>(), limits_of<std::uint64_t>()}) {
    const std::string name = "limits_" + std::string{to_string(limits.type())} + ".npy";
    CAPTURE(name);
    CHECK(read_npy_tensor(samples / name) == limits);
    write_npy(folder.path / name, limits);
    CHECK(contents(folder.path / name) == contents(samples / name));
  }
}

TEST_CASE("a tensor is read in another type only if its values fit", "[files]") {
  const auto read = [](const char* name, DataType type) {
    return read_npy_tensor(samples / name, type);
  };
  CHECK(read("fortran_big_endian_int64.npy", DataType::int8) ==
        read_npy_tensor(samples / "int8.npy"));
  CHECK(read("float64.npy", DataType::float16) == read_npy_tensor(samples / "float16.npy"));
  CHECK_REFUSED(read("limits_uint8.npy", DataType::int8), "value 1", "int8");
  CHECK_REFUSED(read("limits_uint8.npy", DataType::boolean), "value 1", "bool");
  CHECK_REFUSED(read("limits_uint64.npy", DataType::int64), "value 1");
  CHECK_REFUSED(read("limits_int8.npy", DataType::uint64), "value 0");
  CHECK_REFUSED(read("limits_uint16.npy", DataType::float16), "value 1", "float16");
  CHECK_REFUSED(read("float64.npy", DataType::int16), "integer type");
}

TEST_CASE("a header may be spelled in any way that Python reads") {
  const char* dictionary =
      GENERATE("{\"shape\":(2,),\"fortran_order\":False,\"descr\":\"<f4\"}",
               " {\t'descr' : '=f4' ,\r\n 'fortran_order': True, 'shape': ( 2L , ) , } \n");
  CHECK(parse(npy(dictionary)) == Array<float>{{0, 0}, {2}});
}

TEST_CASE("a file that is cut off anywhere is refused") {
  const std::string whole = npy_of("'<f4'", "(2,)");
  for (std::size_t size = 0; size < whole.size(); ++size)
    CHECK_REFUSED(parse(whole.substr(0, size)), "cut off");
}

TEST_CASE("a file that lies is refused before its claim is allocated") {
  CHECK_REFUSED(parse(npy_of("'<f4'", "(1,)")), "needs 4 bytes", "has 8");
  CHECK_REFUSED(parse(npy_of("'<f4'", "(1000000, 1000000)")), "needs 4000000000000 bytes", "has 8");
  CHECK_REFUSED(parse(npy_of("'<f4'", "(4294967296, 4294967296)")), "overflows");
  CHECK_REFUSED(parse(npy_of("'<f4'", "(99999999999999999999,)")), "64 bits");
  CHECK_REFUSED(parse(npy_of("'<f4'", "(-1, -2)")), "negative");
  CHECK_REFUSED(parse(npy_of("'<f4'", "(2.0,)")), "',' or ')'");
  CHECK_REFUSED(parse(npy_of("'<c8'", "(1,)")), "'<c8'");
  CHECK_REFUSED(parse(npy_of("'|O'", "(1,)")), "'|O'");
  CHECK_REFUSED(parse(npy_of("''", "(1,)")), "the type is ''");
  CHECK_REFUSED(parse(npy_of("[('a', '<f4')]", "(2,)")), "not a record");
  CHECK_REFUSED(parse(npy("{'descr': '<f4', 'shape': (2,)}")), "lacks", "fortran_order");
  CHECK_REFUSED(parse(npy_of("'<f4', 'descr': '<i4'", "(2,)")), "'descr'", "once");
  CHECK_REFUSED(parse(npy_of("'<f4'", "(2,)").replace(6, 1, "\4")), "version is 4.0");
  CHECK_REFUSED(parse("<!DOCTYPE html>"), "<!DOCTYPE", "NUMPY");
  CHECK_REFUSED(parse("PK\3\4"), ".npz");
}

TEST_CASE("a value that the wanted type cannot hold is refused") {
  const auto bytes = std::bit_cast<std::array<char, 8>>(1e300);
  const std::string data{bytes.begin(), bytes.end()};
  CHECK(parse<double>(npy_of("'<f8'", "(1,)", data))[0] == 1e300);
  CHECK_REFUSED(parse<float>(npy_of("'<f8'", "(1,)", data)), "value 0", "range of 'f4'");
  CHECK_REFUSED(parse<std::int32_t>(npy_of("'<i8'", "(1,)", data)), "range of 'i4'");
  CHECK_REFUSED(parse<std::int64_t>(npy_of("'<f8'", "(1,)")), "integer type");
}

TEST_CASE("a damaged file gives an error or a whole array") {
  Random random{1};
  int refused = 0;
  for (std::int64_t trial = 0; trial < cases(3000); ++trial) {
    std::string file = npy_of("'<i2'", "(2, 2)");
    file[static_cast<std::size_t>(random.between(0, std::ssize(file) - 1))] =
        random.one_in(2) ? static_cast<char>(random.between(0, 255))
                         : random.pick<char>({'0', '9', ',', '\'', ')', ' '});
    try {
      const std::size_t size = parse(file).size();
      REQUIRE(size == 4);
    } catch (const Error&) {
      ++refused;
    }
  }
  CHECK(refused > cases(3000) / 2);
}

TEST_CASE("a path that cannot be used is named", "[files]") {
  const TemporaryFolder folder;
  CHECK_REFUSED(read_npy(folder.path / "none.npy"), "none.npy", "cannot read");
  CHECK_REFUSED(read_npy(folder.path), folder.path.string(), "cannot read");
  CHECK_REFUSED(write_npy(folder.path / "no" / "such.npy", counting()), "such.npy", "cannot write");
  CHECK_REFUSED(write_npy(folder.path / "a.npy", std::vector<float>(3), {2, 2}), "holds 3",
                "needs 4");
  CHECK(fs::is_empty(folder.path));
}

#ifndef _WIN32
TEST_CASE("a write that fails leaves the old file whole, and a link stays a link", "[files]") {
  const TemporaryFolder folder;
  const fs::path path = folder.path / "kept.npy";
  fs::create_symlink("kept.npy", folder.path / "link.npy");
  write_npy(folder.path / "link.npy", std::vector<float>(2), std::array<std::int64_t, 2>{1, 2});
  write_npy(folder.path / "link.npy", counting());
  CHECK(fs::is_symlink(folder.path / "link.npy"));

  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit small{1000, usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  std::string message;
  setrlimit(RLIMIT_FSIZE, &small);
  try {
    write_npy(path, Array<float>{{100'000}});
  } catch (const Error& error) {
    message = error.what();
  }
  setrlimit(RLIMIT_FSIZE, &usual);
  static_cast<void>(std::signal(SIGXFSZ, handler));

  CHECK(message.find("kept.npy: cannot write") != std::string::npos);
  CHECK(read_npy(path) == counting());
  CHECK(std::distance(fs::directory_iterator{folder.path}, {}) == 2);
}
#endif

}  // namespace
}  // namespace sennit::test
