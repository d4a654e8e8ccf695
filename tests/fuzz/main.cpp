// libFuzzer's entry points. `fuzz --target=NAME --seeds=FOLDER` writes a target's seeds, and
// `fuzz --target=NAME FOLDER` fuzzes it. Without a target it lists them.

#include <cstdint>
#include <new>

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

void* allocate(std::size_t size, std::size_t alignment) {
  void* memory = nullptr;
  if (size > largest_allocation || posix_memalign(&memory, alignment, size) != 0)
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

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  try {
    sennit::fuzz::chosen.read({reinterpret_cast<const char*>(data), size});
  } catch (const sennit::Error& error) {
    sennit::fuzz::require(*error.what() != '\0', "a refusal has a message");
  }
  return 0;
}
// NOLINTEND(readability-*)
