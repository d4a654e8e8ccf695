// libFuzzer's entry points. `fuzz --target=NAME --seeds=FOLDER` writes a target's seeds, and
// `fuzz --target=NAME FOLDER` fuzzes it. Without a target it lists them.

#include <algorithm>
#include <array>
#include <cstdint>
#include <new>
#include <random>

#include <sennit/core/naming.hpp>

#include "fuzz/target.hpp"

namespace sennit::fuzz {
namespace {

Target chosen{};

std::string_view option(std::span<char*> arguments, std::string_view prefix) {
  for (const std::string_view argument : arguments) {
    if (argument.starts_with(prefix)) return argument.substr(prefix.size());
  }
  return {};
}

/// A seed that is refused would leave all behind its first check untried.
void write_seeds(const fs::path& folder) {
  fs::create_directories(folder);
  int count = 0;
  for (const std::string& seed : chosen.seeds()) {
    const fs::path file = folder / ("seed-" + std::to_string(count++));
    std::ofstream{file, std::ios::binary} << seed;
    detail::naming(file.string(), [&] { chosen.read(seed); });
  }
  require(count > 0, "a target has seeds");
}

/// False if there is nothing left to do.
bool start(std::span<char*> arguments) {
  const std::string_view name = option(arguments, "--target=");
  for (const auto list :
       {file_targets, model_targets, operator_targets, stored_targets, message_targets}) {
    for (const Target& target : list()) {
      if (name.empty()) std::puts(std::string{target.name}.c_str());
      if (name == target.name) chosen = target;
    }
  }
  if (name.empty()) return false;
  require(chosen.read != nullptr, "there is such a target");
  const std::string_view folder = option(arguments, "--seeds=");
  if (!folder.empty()) write_seeds(folder);
  return folder.empty();
}

/// Replaces one of the integers in `text` by a small one, or by one at the end of a type's range.
/// Random changes to its bytes seldom give those, and mostly break its syntax.
void replace_an_integer(std::string& text, std::minstd_rand& random) {
  constexpr std::array integers{"0",
                                "1",
                                "2",
                                "3",
                                "7",
                                "65536",
                                "2147483647",
                                "4294967296",
                                "9223372036854775807",
                                "9223372036854775808"};
  constexpr const char* digits = "0123456789";
  const std::size_t first = text.find_first_of(digits, random() % (text.size() + 1));
  if (first == std::string::npos) return;
  const std::string sign = random() % 4 == 0 ? "-" : "";
  text.replace(first, text.find_first_not_of(digits, first) - first,
               sign + integers[random() % integers.size()]);
}

void* allocate(std::size_t size, std::size_t alignment) {
  void* memory = nullptr;
  if (size > largest_allocation ||
      posix_memalign(&memory, std::max(alignment, sizeof(void*)), size) != 0)
    throw std::bad_alloc{};
  return memory;
}

}  // namespace
}  // namespace sennit::fuzz

// The sanitiser's own would end the program, and not throw.
// NOLINTBEGIN(readability-*)
void* operator new(std::size_t size) { return sennit::fuzz::allocate(size, 16); }
void* operator new(std::size_t size, std::align_val_t alignment) {
  return sennit::fuzz::allocate(size, static_cast<std::size_t>(alignment));
}
void* operator new(std::size_t size, const std::nothrow_t&) noexcept { return std::malloc(size); }
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }
void operator delete(void* memory, std::align_val_t) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t, std::align_val_t) noexcept { std::free(memory); }

extern "C" int LLVMFuzzerInitialize(int* count, char*** arguments) {
  if (!sennit::fuzz::start({*arguments, static_cast<std::size_t>(*count)}))
    std::exit(0);  // NOLINT(concurrency-mt-unsafe)
  return 0;
}

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t room);

extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size,
                                               std::size_t room, unsigned seed) {
  std::minstd_rand random{seed};
  if (!sennit::fuzz::chosen.is_text || random() % 2 == 0) return LLVMFuzzerMutate(data, size, room);
  char* const characters = reinterpret_cast<char*>(data);
  std::string text{characters, size};
  sennit::fuzz::replace_an_integer(text, random);
  return text.copy(characters, room);
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  try {
    sennit::fuzz::chosen.read({reinterpret_cast<const char*>(data), size});
  } catch (const sennit::Error& error) {
    sennit::fuzz::require(*error.what() != '\0', "a refusal has a message");
  }
  return 0;
}
// NOLINTEND(readability-*)
