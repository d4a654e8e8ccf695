#pragma once

// Several element-wise functions as one step, which takes a block of values through all of them
// while it is in L1. The step is a small program for the functions' own kernels, so it gives their
// bits.

#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>
#include <string_view>

#include <sennit/ops/map.hpp>

namespace sennit::detail {

/// Functions in the order in which they run. The last gives the output.
struct MapProgram {
  static constexpr std::size_t most_inputs = 6;
  static constexpr std::size_t most_instructions = 8;
  /// An operand below this number is an input, and `first_result + i` is instruction i's result.
  static constexpr std::size_t first_result = most_inputs;

  struct Instruction {
    Map map{};
    std::array<std::size_t, 3> operands{};  ///< The first stands in for those that are missing.
  };

  InlineVector<Instruction, most_instructions> instructions;
};

/// Runs a `MapProgram` on strided tensors of float32. The output may alias an input.
class ChainOperation {
 public:
  ChainOperation() = default;
  ChainOperation(const OpKernels& kernels, const MapProgram& program, const StepShapes& shapes)
      : kernels_(&kernels),
        program_(program),
        inputs_(shapes.inputs.size()),
        walk_(map_walk<tensors>(shapes.inputs, shapes.outputs[0])) {
    const auto is_strided = [](int64_t step) { return step != 0 && step != 1; };
    const bool transposes =
        std::ranges::any_of(walk_.columns().steps, is_strided) && walk_.rows().size >= 16;
    walk_.cut(block_values, transposes ? 64 : even_part(walk_.columns().size, block_values));
    for (const MapProgram::Instruction& instruction : program.instructions)
      cost_ += has_trait(instruction.map.function, Trait::elementary) ? 5 : 1;
  }

  void run(Context& context, const Operands& operands) const {
    const int64_t tiles = ceil_div(walk_.blocks(), blocks_per_tile);
    run_tiles(context, tiles, cost_ * walk_.size(), [&, this](int64_t tile) {
      Buffers buffers;  // NOLINT(*-member-init): the values are written first
      const Range blocks = share(walk_.blocks(), tiles, tile);
      for (int64_t index = blocks.begin; index < blocks.end; ++index)
        run_block(walk_.block(index), operands, buffers);
    });
  }

 private:
  static constexpr std::size_t tensors = 1 + MapProgram::most_inputs;
  static constexpr std::size_t operand_count =
      MapProgram::first_result + MapProgram::most_instructions;
  static constexpr int64_t block_values = 768;
  static constexpr int64_t blocks_per_tile = 8;
  /// Rows of fewer values are joined into one, so that the vectors are full.
  static constexpr int64_t short_row = 32;

  struct Operand {
    float* values;
    int64_t row_step;
    int64_t column_step;
  };

  struct Buffers {
    alignas(64) std::array<std::array<float, block_values>, operand_count> values;
    /// For each input, the block that its buffer holds, by its first value and its size.
    std::array<std::pair<const float*, int64_t>, MapProgram::most_inputs> staged{};
  };

  /// Returns whether the kernels can take tensor `i` of a block where it lies.
  static bool suits_kernels(const Block<tensors>& block, std::size_t i) {
    const int64_t step = block.column_steps[i];
    if (block.columns >= short_row) return step == 1 || (step == 0 && i > 0);
    const bool is_dense = (step == 1 || block.columns == 1) &&
                          (block.rows == 1 || block.row_steps[i] == block.columns);
    return is_dense || (i > 0 && step == 0 && block.row_steps[i] == 0);
  }

  void run_block(const Block<tensors>& block, const Operands& operands, Buffers& buffers) const {
    const int64_t size = block.rows * block.columns;
    const bool joins = block.columns < short_row;
    const auto tensor = [&](std::size_t i) -> Operand {
      const bool repeats = block.column_steps[i] == 0 && (!joins || block.row_steps[i] == 0);
      return {operands.at(i == 0 ? inputs_ : i - 1) + block.offsets[i], block.row_steps[i],
              repeats && i > 0 ? 0 : 1};
    };
    const auto buffer = [&](std::size_t index) -> Operand {
      return {buffers.values[index].data(), block.columns, 1};
    };
    std::array<Operand, operand_count> all;  // NOLINT(*-member-init): written before it is read
    for (std::size_t i = 0; i < inputs_; ++i) {
      all[i] = tensor(i + 1);
      if (suits_kernels(block, i + 1)) continue;
      const std::pair<const float*, int64_t> wanted{all[i].values, size};
      all[i] = buffer(i);
      if (std::exchange(buffers.staged[i], wanted) == wanted) continue;
      copy_block<float>({block.rows,
                         block.columns,
                         {},
                         {block.columns, block.row_steps[i + 1]},
                         {1, block.column_steps[i + 1]}},
                        all[i].values, wanted.first);
    }
    const bool writes_in_place = suits_kernels(block, 0);
    std::size_t result = MapProgram::first_result;
    for (const auto& [map, sources] : program_.instructions) {
      const bool is_last = &map == &program_.instructions.back().map;
      const Operand to = is_last && writes_in_place ? tensor(0) : buffer(result);
      const Operand x = all[sources[0]];
      const Operand y = all[sources[1]];
      const Operand z = all[sources[2]];
      kernels_->map(map,
                    {joins ? 1 : block.rows,
                     joins ? size : block.columns,
                     {},
                     {to.row_step, x.row_step, y.row_step, z.row_step},
                     {1, x.column_step, y.column_step, z.column_step}},
                    {to.values, x.values, y.values, z.values});
      all[result++] = to;
    }
    if (writes_in_place) return;
    copy_block<float>({block.rows,
                       block.columns,
                       {},
                       {block.row_steps[0], block.columns},
                       {block.column_steps[0], 1}},
                      tensor(0).values, all[result - 1].values);
  }

  const OpKernels* kernels_ = nullptr;
  MapProgram program_;
  std::size_t inputs_ = 0;
  int64_t cost_ = 1;
  Walk<tensors> walk_;
};

/// The step of a `MapProgram`. Its inputs broadcast, and all its tensors are float32.
struct MapChain final : Primitive {
  static constexpr std::string_view kind = "chain";
  MapProgram program;

  explicit MapChain(const MapProgram& functions) : Primitive(kind), program(functions) {}

  [[nodiscard]] bool may_overwrite(std::size_t /*input*/) const override { return true; }
  void lay_out(LayoutSite& site) const override { site.write(site.leading_order()); }

  [[nodiscard]] std::unique_ptr<Operation> make_kernel(const KernelSite& site) const override {
    return operation_from([functions = program, kernels = &op_kernels(ThisBuild{}, site.cpu.isa)](
                              const StepShapes& shapes) {
      return ChainOperation{*kernels, functions, shapes};
    });
  }
};

}  // namespace sennit::detail
