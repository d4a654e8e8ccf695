// Runs a kernel's threads. The order is greedy: warps have random priorities, and the first that
// can run goes as far ahead as it can. A missing barrier then shows, where a fair order would hide
// it.

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <memory>
#include <numeric>
#include <random>
#include <vector>

#include "cuda/emulator/emulator.hpp"
#include "cuda/emulator/fiber.hpp"

namespace sennit::emulator {
namespace {

enum class State { ready, meeting, at_barrier, sleeping, done };

struct Block;
struct Warp;

struct Lane {
  Fiber fiber;
  Thread thread{};
  State state = State::done;
  Warp* warp = nullptr;

  [[nodiscard]] bool can_run() const {
    if (state != State::sleeping) return state == State::ready;
    const auto& [address, bytes] = thread.awaited;
    // ThreadSanitizer would see a call of memcmp, though this file is not instrumented.
    if (bytes == 2) return *static_cast<const std::uint16_t*>(address) != UINT16_MAX;
    return *static_cast<const std::uint32_t*>(address) != UINT32_MAX;
  }
};

struct Warp {
  Block* block;
  Lane* lanes[32]{};
  void* deposits[32]{};
  Combine combine = nullptr;
  int met = 0;

  /// Returns a lane that can run, searching cyclically from `first`, or null.
  [[nodiscard]] Lane* runnable(int first) const {
    for (int i = 0; i < 32; ++i) {
      if (Lane* lane = lanes[(first + i) % 32]; lane->can_run()) return lane;
    }
    return nullptr;
  }
};

struct Block {
  std::vector<Warp> warps{};
  int arrived = 0;
  int barriers = 0;
  /// ThreadSanitizer's synchronisation addresses, which successive barriers use in turn, so that a
  /// thread which is ahead orders nothing for one behind.
  long order[2]{};
};

std::mt19937_64 engine;
auto& pool = *new std::deque<Lane>;  // never destroyed, as its stacks are not
const Launch* launch_now = nullptr;
Fiber* host = nullptr;
Lane* lane_now = nullptr;
long grid_began = 0;
long grid_ended = 0;

/// Puts this lane in `state` and yields to the warp's next lane, or to the host if no lane can run.
void pause(State state) {
  Lane& me = *lane_now;
  me.state = state;
  lane_now = me.warp->runnable(me.thread.index + 1);
  if (lane_now != &me) me.fiber.switch_to(lane_now != nullptr ? lane_now->fiber : *host);
}

[[noreturn]] void lane_main() {
  lane_now->fiber.arrive();
  while (true) {
    acquire(&grid_began);
    launch_now->kernel->run(launch_now->arguments);
    if (lane_now->thread.copy_count != 0)
      fault("a thread ends with copies that it never waited for");
    release(&grid_ended);
    pause(State::done);
  }
}

template <class T>
void shuffle(std::vector<T>& values) {
  for (std::size_t i = values.size(); i > 1; --i) std::swap(values[i - 1], values[random_below(i)]);
}

/// Runs some blocks at once.
void run_blocks(const int* indices, std::size_t count, const std::vector<std::byte*>& shared) {
  const Launch& launch = *launch_now;
  std::vector<Block> blocks(count);
  std::vector<Warp*> warps;
  std::size_t used = 0;
  for (std::size_t b = 0; b < count; ++b) {
    blocks[b].warps.assign(launch.threads / 32, {&blocks[b]});
    for (int index = 0; index < launch.threads; ++index, ++used) {
      if (used == pool.size()) pool.push_back({{lane_main, used}});
      Lane& lane = pool[used];
      Thread& thread = lane.thread;
      thread.index = index;
      thread.block = indices[b];
      thread.blocks = launch.blocks;
      thread.shared = shared[indices[b]];
      thread.shared_bytes = launch.shared_bytes;
      thread.open_group = thread.copy_count = 0;
      thread.awaited = {};
      lane.state = State::ready;
      lane.warp = &blocks[b].warps[index / 32];
      lane.warp->lanes[index % 32] = &lane;
    }
    for (Warp& warp : blocks[b].warps) warps.push_back(&warp);
  }
  release(&grid_began);

  for (std::size_t turn = 0;; ++turn) {
    if (turn % (5 * warps.size()) == 0) shuffle(warps);
    const auto first = static_cast<int>(random_below(32));
    lane_now = nullptr;
    for (std::size_t i = 0; i < warps.size() && lane_now == nullptr; ++i)
      lane_now = warps[i]->runnable(first);
    if (lane_now == nullptr) break;
    host->switch_to(lane_now->fiber);
  }
  for (std::size_t i = 0; i < used; ++i) {
    if (pool[i].state != State::done)
      fault("the kernel hangs: some threads wait for others that never come");
  }
}

}  // namespace

void reseed(std::uint64_t seed) { engine.seed(seed); }
std::size_t random_below(std::size_t count) { return engine() % count; }

void fault(const char* what) {
  static_cast<void>(std::fprintf(stderr, "Emulator fault: %s.\n", what));
  std::abort();
}

void run_grid(const Launch& launch) {
  Fiber self;
  host = &self;
  launch_now = &launch;
  // Each block's shared memory is an allocation of its exact size, full of NaN.
  std::vector<std::byte*> shared(launch.blocks);
  for (std::byte*& memory : shared) {
    if (launch.shared_bytes == 0) continue;
    memory = static_cast<std::byte*>(::operator new(launch.shared_bytes, std::align_val_t{128}));
    std::memset(memory, 0xff, launch.shared_bytes);
  }
  std::vector<int> order(launch.blocks);
  std::iota(order.begin(), order.end(), 0);
  shuffle(order);
  const std::size_t at_once = launch.cooperative ? order.size() : 1;
  for (std::size_t first = 0; first < order.size(); first += at_once)
    run_blocks(&order[first], at_once, shared);
  acquire(&grid_ended);
  for (std::byte* memory : shared) ::operator delete(memory, std::align_val_t{128});
  host = nullptr;
  launch_now = nullptr;
}

Thread& this_thread() {
  if (lane_now == nullptr) fault("a primitive of kernels is used outside one");
  return lane_now->thread;
}

void sync_block() {
  Block& block = *lane_now->warp->block;
  long* order = &block.order[block.barriers % 2];
  release(order);
  lane_now->state = State::at_barrier;
  if (++block.arrived == launch_now->threads) {
    block.arrived = 0;
    ++block.barriers;
    for (Warp& warp : block.warps) {
      for (Lane* lane : warp.lanes) lane->state = State::ready;
    }
    // Yields to the scheduler, since the last thread to arrive must not always be the first to
    // leave.
    Lane& me = *lane_now;
    me.fiber.switch_to(*host);
  } else {
    pause(State::at_barrier);
  }
  acquire(order);
}

void sleep_until_published() {
  if (!launch_now->cooperative) fault("blocks wait for each other outside a cooperative launch");
  if (lane_now->thread.awaited.address == nullptr) fault("a thread waits, but misses no value");
  pause(State::sleeping);
  lane_now->thread.awaited = {};
}

void meet(Combine combine, void* mine) {
  Warp& warp = *lane_now->warp;
  if (warp.met > 0 && warp.combine != combine)
    fault("the lanes of a warp are at different instructions");
  warp.combine = combine;
  warp.deposits[this_thread().index % 32] = mine;
  if (++warp.met < 32) return pause(State::meeting);
  combine(warp.deposits);
  warp.met = 0;
  for (Lane* lane : warp.lanes) lane->state = State::ready;
}

}  // namespace sennit::emulator
