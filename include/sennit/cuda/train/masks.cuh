#pragma once

// Comparisons, selections, casts and copies of any type, such as make a mask from lengths.

#include <cstddef>
#include <cstdint>
#include <vector>

#include <sennit/cuda/ops/elementwise.cuh>
#include <sennit/ops/map.hpp>

namespace sennit::detail::gpu {

/// A tensor whose type is known only at run time. It must be one that `holds` accepts.
struct AnyValues {
  DataType type;
  std::byte* data;

  static constexpr bool holds(DataType type) {
    return type == DataType::float32 || type == DataType::int32 || type == DataType::int64 ||
           type == DataType::boolean;
  }

  template <class Wide>
  [[nodiscard]] SENNIT_DEVICE Wide get(int64_t index) const {
    if (type == DataType::float32) return static_cast<Wide>(as<float>()[index]);
    if (type == DataType::int32) return static_cast<Wide>(as<std::int32_t>()[index]);
    if (type == DataType::int64) return static_cast<Wide>(as<int64_t>()[index]);
    return as<std::uint8_t>()[index] != 0 ? 1 : 0;
  }

  /// Stores `value` at `index`. The tensor's type must be able to hold the value.
  template <class Wide>
  SENNIT_DEVICE void set(int64_t index, Wide value) const {
    if (type == DataType::float32) as<float>()[index] = static_cast<float>(value);
    if (type == DataType::int32) as<std::int32_t>()[index] = static_cast<std::int32_t>(value);
    if (type == DataType::int64) as<int64_t>()[index] = static_cast<int64_t>(value);
    if (type == DataType::boolean) as<std::uint8_t>()[index] = value != 0 ? 1 : 0;
  }

  template <class T>
  [[nodiscard]] SENNIT_DEVICE T* as() const {
    return reinterpret_cast<T*>(data);
  }
};

class MaskOperation final : public DeviceOperation {
 public:
  /// Whether this operation supports `function`, with a first input of type `from` and an output of
  /// type `to`. Casts that may overflow are left out.
  static bool has(Function function, DataType from, DataType to) {
    if (function == Function::cast)
      return to == DataType::float32 || to == DataType::boolean || from == DataType::boolean ||
             from == DataType::int32;
    return has_trait(function, Trait::mask);
  }

  /// The step must be a `Map` that `has` accepts, a `Relayout` or a `Concat`.
  explicit MaskOperation(const KernelSite& site) {
    for (const Strided& input : site.inputs) types_.push_back(input.type);
    const Strided& output = site.outputs[0];
    types_.push_back(output.type);
    if (const Map* map = map_of(&site.step)) {
      function_ = map->function;
      if (!has_trait(function_, Trait::mask))
        refuse_function(function_, "for these types on a GPU");
      parts_.push_back({0, site.inputs.size(), 0, Indexer<4>{map_walk<4>(site.inputs, output)}});
    }
    for (const auto& [input, offset] : site.parts) {
      const Strided& from = site.inputs[input];
      const Strided to{from.type, from.shape, output.strides};
      parts_.push_back({input, 1, offset, Indexer<4>{map_walk<4>({&from, 1}, to)}});
    }
  }

  void enqueue(cuda::Context& context, const Operands& operands) const override {
    const auto tensor = [&](std::size_t i) { return AnyValues{types_[i], operands.addresses[i]}; };
    for (const Part& part : parts_) {
      const auto input = [&](std::size_t i) {
        return tensor(part.first + (i < part.count ? i : 0));
      };
      for_each(context.stream(), part.indexer.size(),
               Task{function_, part.indexer, tensor(types_.size() - 1), part.offset, input(0),
                    input(1), input(2)});
    }
  }

  struct Task {
    Function function;
    Indexer<4> indexer;
    AnyValues output;
    int64_t offset;
    AnyValues x;
    AnyValues y;
    AnyValues z;

    SENNIT_DEVICE void operator()(int64_t index) const {
      const auto at = indexer[static_cast<int>(index)];
      x.type == DataType::float32 || y.type == DataType::float32 ? run<float>(at)
                                                                 : run<int64_t>(at);
    }

    template <class Wide>
    SENNIT_DEVICE void run(const Indexer<4>::Offsets& at) const {
      output.set(offset + at.of[0],
                 apply(x.get<Wide>(at.of[1]), y.get<Wide>(at.of[2]), z.get<Wide>(at.of[3])));
    }

    template <class Wide>
    [[nodiscard]] SENNIT_DEVICE Wide apply(Wide a, Wide b, Wide c) const {
      Wide result{};
      scalar::try_functions(FunctionsWith<Trait::mask>{}, function, a, b, c, Wide{}, Wide{},
                            result);
      return result;
    }
  };

 private:
  /// One launch: `count` inputs from `first`, into the output from `offset`.
  struct Part {
    std::size_t first;
    std::size_t count;
    int64_t offset;
    Indexer<4> indexer;
  };

  Function function_ = Function::cast;
  std::vector<DataType> types_;  ///< The types of the inputs, and then of the output.
  std::vector<Part> parts_;
};

}  // namespace sennit::detail::gpu
