#pragma once

// The step that draws random numbers.
//
// A node's numbers are a function of a seed, of the number of times that the node has run, and of
// each value's place. So any team gives the same bits, each run draws anew, and two models with one
// seed draw the same sequence.

#include <algorithm>
#include <bit>
#include <cstdint>
#include <memory>
#include <optional>

#include <sennit/core/random.hpp>
#include <sennit/math/kernel_table.hpp>
#include <sennit/plan/site.hpp>

namespace sennit::detail {

/// The seed of one node, and the count of its runs. All plans of a model share that count.
class RandomStream {
 public:
  RandomStream() = default;
  /// `own_seed` is the node's attribute, if it has one.
  RandomStream(const Site& site, std::optional<std::uint64_t> own_seed)
      : seed_(own_seed ? *own_seed : seed_from_options(site)),
        runs_(site.program().store->remember<std::uint64_t>(Key{}.add("runs", &site.node()),
                                                            [] { return std::uint64_t{0}; })) {
    site.program().store->retain(runs_);
  }

  [[nodiscard]] std::uint64_t seed() const { return seed_; }
  /// Counts a run, and returns the number of runs before it.
  [[nodiscard]] std::uint64_t next_run() const {
    return __atomic_fetch_add(runs_.get(), 1, __ATOMIC_RELAXED);  // libc++ 18 has no atomic_ref
  }

 private:
  static std::uint64_t seed_from_options(const Site& site) {
    const std::vector<Value>& outputs = site.node().outputs;
    const auto number = static_cast<std::uint64_t>(outputs.empty() ? 0 : outputs[0].id());
    return Random{site.lowering().random_seed(), number}.bits();
  }

  std::uint64_t seed_ = 0;
  std::shared_ptr<std::uint64_t> runs_;
};

/// Returns the stream of a node whose attribute `seed`, if it has one, is a real number.
inline RandomStream stream_of(const Site& site) {
  if (!site.given("seed")) return {site, std::nullopt};
  return {site, std::bit_cast<std::uint32_t>(site.number("seed", 0))};
}

struct RandomDraw final : Primitive {
  static constexpr std::string_view kind = "random";
  Distribution distribution;
  RandomStream stream;

  RandomDraw(Distribution shape, RandomStream source)
      : Primitive(kind), distribution(shape), stream(std::move(source)) {}

  [[nodiscard]] bool is_pure() const override { return false; }

  [[nodiscard]] std::unique_ptr<Operation> make_kernel(const KernelSite& site) const override {
    return operation_from(
        [step = *this, kernels = &op_kernels(ThisBuild{}, site.cpu.isa)](const StepShapes& shapes) {
          return Bound{kernels, step.distribution, step.stream, size_of(shapes.outputs[0].shape)};
        });
  }

 private:
  struct Bound {
    const OpKernels* kernels = nullptr;
    Distribution distribution{};
    RandomStream stream;
    int64_t size = 0;

    void run(Context& context, const Operands& operands) const {
      constexpr int64_t tile_values = 4096;
      const std::uint64_t key = Random{stream.seed(), stream.next_run()}.bits();
      run_tiles(context, ceil_div(size, tile_values), 20 * size, [&](int64_t tile) {
        const Range places{tile * tile_values, std::min((tile + 1) * tile_values, size)};
        kernels->draw(distribution, key, places, operands.addresses[0]);
      });
    }
  };
};

inline Id draw_random(Emitter& emitter, Distribution distribution, RandomStream stream,
                      const Extents& shape) {
  const DataType type =
      distribution == Distribution::wide_uniform ? DataType::float64 : DataType::float32;
  return emitter.emit(RandomDraw{distribution, std::move(stream)}, {}, {type, shape},
                      {{1, size_of(shape)}});
}

}  // namespace sennit::detail
