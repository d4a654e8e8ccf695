#include <dlfcn.h>

#include <chrono>
#include <filesystem>
#include <iterator>
#include <thread>

#include "support/catch.hpp"

namespace {

auto thread_count() {
  return std::distance(std::filesystem::directory_iterator{"/proc/self/task"}, {});
}

/// A thread that has been joined can linger in /proc for a moment.
bool thread_count_falls_to(std::ptrdiff_t count) {
  for (int attempt = 0; attempt < 5000 && thread_count() != count; ++attempt) {
    std::this_thread::sleep_for(std::chrono::milliseconds{1});
  }
  return thread_count() == count;
}

TEST_CASE("a plug-in is loaded and unloaded 50 times, and leaves no thread") {
  const auto before = thread_count();
  for (int round = 0; round < 50; ++round) {
    void* plugin = dlopen(SENNIT_TEST_PLUGIN, RTLD_NOW);
    REQUIRE(plugin != nullptr);
    REQUIRE(reinterpret_cast<float (*)()>(dlsym(plugin, "run_in_plugin"))() == 16);
    REQUIRE(thread_count() == before + 2);
    REQUIRE(dlclose(plugin) == 0);
    REQUIRE(dlopen(SENNIT_TEST_PLUGIN, RTLD_NOW | RTLD_NOLOAD) == nullptr);
    REQUIRE(thread_count_falls_to(before));
  }
}

}  // namespace
