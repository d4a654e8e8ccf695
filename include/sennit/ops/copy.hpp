#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <vector>

#include <sennit/math/copy_block.hpp>
#include <sennit/plan/kernel_site.hpp>

namespace sennit::detail {

/// Copies values of `bytes` bytes each. The walk has the strides of `to`, and then those of `from`.
inline void copy_values(Context& context, const Walk<2>& walk, int64_t bytes, std::byte* to,
                        std::byte* from) {
  if (walk.size() == 0) return;
  // Finding a small block costs more than copying it, so a tile has several along the next axis.
  const int64_t plane = walk.rows().size * walk.columns().size;
  const bool blocks_are_planes = walk.blocks() * plane == walk.size();
  const Walk<2>::Axis outer = blocks_are_planes && walk.axes().size() > 2
                                  ? walk.axes().end()[-3]
                                  : Walk<2>::Axis{.size = 1};
  const int64_t batch = std::max<int64_t>(8192 / plane, 1);
  const int64_t parts = ceil_div(outer.size, batch);
  run_tiles(context, walk.blocks() / outer.size * parts, 2 * walk.size(), [&](int64_t tile) {
    const int64_t first = tile % parts * batch;
    const Block<2> block = walk.block(tile / parts * outer.size + first);
    for (int64_t i = 0; i < std::min(batch, outer.size - first); ++i) {
      copy_block_of(bytes, block, to + (block.offsets[0] + i * outer.steps[0]) * bytes,
                    from + (block.offsets[1] + i * outer.steps[1]) * bytes);
    }
  });
}

/// Chooses the rows and the size of a copy's blocks.
inline void choose_blocks(Walk<2>& walk) {
  const bool transposes = std::abs(walk.columns().steps[1]) > 1;
  if (!transposes && walk.columns().size >= 8) return;
  // The rows are best along the source's contiguous axis. Failing that, there should be many.
  const auto merit = [&](const Walk<2>::Axis& axis) {
    return transposes && axis.steps[1] == 1 && axis.size >= 4 ? 64
                                                              : std::min<int64_t>(axis.size, 32);
  };
  for (std::size_t axis = walk.axes().size() - 2; axis-- > 0;) {
    if (merit(walk.axes()[axis]) > merit(walk.rows())) walk.take_as_rows(axis);
  }
  // A transposition takes short rows, so that the lines that it reads stay in L1 until used up.
  walk.cut(8192, transposes && walk.rows().size > 1 ? 64 : 8192);
}

/// Copies inputs into parts of one output: any change of layout, and any concatenation.
class Copy final : public Operation {
 public:
  explicit Copy(const KernelSite& site)
      : bytes_(value_bytes(site.outputs[0].type)),
        output_(site.inputs.size()),
        parts_(site.parts) {}

  [[nodiscard]] std::unique_ptr<OperationState> make_state() const override {
    return std::unique_ptr<OperationState>{new State{parts_.size()}};
  }

  [[nodiscard]] bool rebinds() const override { return true; }

  void bind(const StepShapes& shapes, OperationState* state) const override {
    for (std::size_t i = 0; i < parts_.size(); ++i) {
      const Strided& from = shapes.inputs[parts_[i].input];
      Piece& piece = static_cast<State&>(*state).pieces[i];
      piece = {shapes.arguments[i], {from.shape, {shapes.outputs[0].strides, from.strides}}};
      choose_blocks(piece.walk);
    }
  }

  void run(Context& context, const Operands& operands) const override {
    for (std::size_t i = 0; i < parts_.size(); ++i) {
      const Piece& piece = static_cast<const State&>(*operands.state).pieces[i];
      copy_values(context, piece.walk, bytes_, operands.addresses[output_] + piece.offset * bytes_,
                  operands.addresses[parts_[i].input]);
    }
  }

 private:
  struct Piece {
    int64_t offset = 0;
    Walk<2> walk;
  };

  struct State : OperationState {
    std::vector<Piece> pieces;
    explicit State(std::size_t count) : pieces(count) {}
  };

  int64_t bytes_;
  std::size_t output_;
  std::vector<KernelSite::Part> parts_;
};

inline std::unique_ptr<Operation> make_copy(const KernelSite& site) {
  return make_operation<Copy>(site);
}

}  // namespace sennit::detail
