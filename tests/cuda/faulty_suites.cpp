// A suite whose contenders go wrong in each way that the GPU's benchmark must get past. It takes
// the place of the recurrent suites in the program faulty_gpu, which rehearse.sh runs.

#include <chrono>
#include <csignal>
#include <thread>

#include <sennit/cuda/core/launch.cuh>

#include "cuda/contest.hpp"

namespace sennit::bench {
namespace {

struct Nothing {
  void operator()(std::int64_t /*index*/, int /*lane*/) const {}
};

/// Asks for a cooperative launch that no device holds.
void launch_too_many_blocks(gpu::Resources& resources) {
  const auto kernel = gpu::kernel_of<gpu::ForEachWarp<Nothing>>();
  static_cast<void>(resources.launch_together(kernel, 1 << 20, {}));
}

Contender contender(
    const std::string& name, Role role, const std::function<void()>& fault = [] {}) {
  return {name, fault, [=] { return Floats{name.starts_with("wrong") ? 2.0F : 1.0F}; }, role};
}

void crash() { static_cast<void>(std::raise(SIGSEGV)); }
void hang() { std::this_thread::sleep_for(std::chrono::hours{1}); }

/// Plays the `others` between a sound contender and a sound variant. The ratio is a fixed one,
/// so that the verdicts on the targets are known.
Row play_beside(Bench& bench, std::vector<Contender> others) {
  others.insert(others.begin(), contender("first", Role::ours));
  others.push_back(contender("sound", Role::variant));
  const Times times = bench.play(others);
  return {{times.of("first"), 2.0}, {"sound", times.variants}};
}

Row play_falling_back(Bench& bench) {
  gpu::Resources& resources = detail::resources_of(bench.make_context());
  return play_beside(
      bench, {contender("refused", Role::variant, [&] { launch_too_many_blocks(resources); })});
}

}  // namespace

std::vector<Suite> rnn_suites(bool /*tiny*/) {
  std::vector<Suite> suites;
  const auto start = [&](const char* name, const Target& target) {
    suites.push_back({name, name, {"Case", "ms", "vs half"}, 1, target});
  };
  const auto add = [&](const char* label, const std::vector<Contender>& others) {
    suites.back().cases.push_back(
        {label, [=](Bench& bench) { return play_beside(bench, others); }});
  };
  start("faults", {});
  add("our crash", {contender("crashing", Role::ours, crash)});
  add("a variant's hang", {contender("hanging", Role::variant, hang)});
  add("a variant's error", {contender("throwing", Role::variant, [] { throw Error{"planted"}; })});
  add("a wrong result", {contender("wrong", Role::variant)});
  add("no peer agrees", {contender("wrong peer", Role::peer)});
  suites.back().cases.push_back({"a fallback", play_falling_back});
  start("peers", {1.5, 1.5});
  add("a peer's crash", {contender("crashing", Role::peer, crash)});
  add("a refusal", {contender("declining", Role::peer, [] { throw Declined{"planted"}; })});
  add("one peer agrees", {contender("wrong peer", Role::peer), contender("right", Role::peer)});
  start("slow", {3});
  add("no fault", {});
  return suites;
}

}  // namespace sennit::bench
