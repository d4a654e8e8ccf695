#pragma once

// ONNX's `GroupedMatMul`, with which a mixture of experts multiplies each token by the matrices of
// its own experts.

#include <algorithm>
#include <span>
#include <string_view>

#include <sennit/ops/gather.hpp>
#include <sennit/ops/matmul.hpp>

namespace sennit::detail {

/// Sorts the selections by group, and then runs a general product on each group's tokens. So a
/// matrix is read once for many tokens, and not at all if no token selects it.
class GroupedProductKernel {
 public:
  GroupedProductKernel() = default;
  GroupedProductKernel(const GemmKernels& kernels, const StepShapes& shapes, bool transposed)
      : kernels_(&kernels),
        groups_(shapes.inputs[1].shape[0]),
        per_token_(shapes.inputs[2].shape[1]),
        selections_(size_of(shapes.inputs[2].shape)),
        depth_(shapes.inputs[0].shape[1]),
        columns_(shapes.outputs[0].shape[2]),
        transposed_(transposed) {}

  [[nodiscard]] Workspace workspace() const {
    Carver counter;
    static_cast<void>(carve(counter));
    const GeneralProductJob job{*kernels_,
                                block_product(block_rows, std::min(columns_, strip_columns)), 1};
    return {(groups_ + 2 + selections_) * int64_t{sizeof(int64_t)},
            counter.bytes() + job.workspace().worker_bytes};
  }

  void run(Context& context, const Operands& operands) const {
    const int64_t strips = ceil_div(columns_, strip_columns);
    const double cost = static_cast<double>(selections_ * columns_) * static_cast<double>(depth_) /
                        static_cast<double>(kernels_->lanes);
    runner_of(context).run(TwoPhaseJob{
        {1, groups_ * strips},
        cost,
        workspace(),
        [&, this](int64_t phase, int64_t tile, Worker& worker) {
          auto* starts = reinterpret_cast<int64_t*>(worker.shared);
          int64_t* order = starts + groups_ + 2;
          if (phase == 0) return sort_by_group(operands.at<int64_t>(2), starts, order);
          const int64_t group = tile / strips;
          for (int64_t first = starts[group]; first < starts[group + 1]; first += block_rows) {
            const int64_t rows = std::min(block_rows, starts[group + 1] - first);
            multiply(operands, {order + first, to_size(rows)}, group, tile % strips * strip_columns,
                     worker);
          }
        }});
  }

 private:
  static constexpr int64_t block_rows = 96;
  static constexpr int64_t strip_columns = 256;

  struct Scratch {
    float* tokens;
    float* results;
  };

  [[nodiscard]] Scratch carve(Carver& memory) const {
    return {memory.take(std::min(block_rows, selections_) * depth_),
            memory.take(block_rows * strip_columns)};
  }

  /// Lists the selections by group in `order`. Those of group g begin at `starts[g]`.
  void sort_by_group(const int64_t* groups, int64_t* starts, int64_t* order) const {
    std::fill_n(starts, groups_ + 2, 0);
    for (int64_t i = 0; i < selections_; ++i) ++starts[groups[i] + 2];
    for (int64_t g = 2; g <= groups_; ++g) starts[g] += starts[g - 1];
    for (int64_t i = 0; i < selections_; ++i) order[starts[groups[i] + 1]++] = i;
  }

  /// Returns the product of some gathered tokens by a strip of one matrix, with no addresses.
  [[nodiscard]] GeneralProduct block_product(int64_t rows, int64_t columns) const {
    return {1,
            rows,
            depth_,
            columns,
            {nullptr, 0, depth_},
            {nullptr, 0, transposed_ ? 1 : columns_, transposed_ ? depth_ : 1},
            {nullptr, 0, strip_columns}};
  }

  void multiply(const Operands& operands, std::span<const int64_t> selections, int64_t group,
                int64_t left, const Worker& worker) const {
    Carver memory{worker.scratch};
    const Scratch scratch = carve(memory);
    GeneralProduct product =
        block_product(std::ssize(selections), std::min(strip_columns, columns_ - left));
    product.a.data = scratch.tokens;
    product.b.data = operands.at(1) + group * depth_ * columns_ + left * product.b.column_step;
    product.c.data = scratch.results;
    for (int64_t row = 0; row < product.rows; ++row)
      std::copy_n(operands.at(0) + selections[to_size(row)] / per_token_ * depth_, depth_,
                  scratch.tokens + row * depth_);
    const GeneralProductJob job{*kernels_, product, 1};
    Worker inner{nullptr, worker.scratch + memory.bytes()};
    for (int64_t tile = 0; tile < job.tiles(0); ++tile) job.run(0, tile, inner);
    for (int64_t row = 0; row < product.rows; ++row)
      std::copy_n(product.c.at(0, row, 0), product.columns,
                  operands.at(3) + selections[to_size(row)] * columns_ + left);
  }

  const GemmKernels* kernels_ = nullptr;
  int64_t groups_ = 0;
  int64_t per_token_ = 0;
  int64_t selections_ = 0;
  int64_t depth_ = 0;
  int64_t columns_ = 0;
  bool transposed_ = false;
};

/// `output[m, i] = tokens[m] weights[groups[m, i]]`, in float32. No tensor is empty, and the int64
/// group numbers are in range.
struct GroupedProduct final : Primitive {
  static constexpr std::string_view kind = "grouped product";
  bool transposed;

  explicit GroupedProduct(bool is_transposed) : Primitive(kind), transposed(is_transposed) {}

  [[nodiscard]] std::unique_ptr<Operation> make_kernel(const KernelSite& site) const override {
    return operation_from([is_transposed = transposed,
                           kernels = &panel_kernels<WeightFormat::f32>(ThisBuild{}, site.cpu.isa)](
                              const StepShapes& shapes) {
      return GroupedProductKernel{*kernels, shapes, is_transposed};
    });
  }
};

namespace rules {

inline void grouped_matmul(Site& site) {
  site.require_rank(0, 2, 2);
  site.require_rank(1, 3, 3);
  site.require_rank(2, 2, 2);
  const bool transposed = site.flag("transB");
  const Id x = site.real_input(0);
  const Extent groups = site.extent(site.in(1), 0);
  const Extent depth = site.extent(x, 1);
  const Extents shape{site.extent(x, 0), site.extent(site.in(2), 1),
                      site.extent(site.in(1), transposed ? 1 : 2)};
  const Extents matrix = transposed ? Extents{shape[2], depth} : Extents{depth, shape[2]};
  const Id weights = site.real_input(1, joined({groups}, matrix));
  site.require_same_type(x, weights);
  site.require_shape(2, shape.part(0, 2));
  const Id chosen = checked_below(site, site.index_input(2), groups, "a group index");
  Id y = no_id;
  if (site.type(x) == DataType::float32 && size_of(shape) > 0 && depth > 0) {
    y = site.emit(GroupedProduct{transposed}, {x, weights, chosen}, {DataType::float32, shape},
                  {{2, size_of(shape) * depth}});
  } else {
    // Each selection gets a copy of its matrix.
    const Id matrices = gather_along(site, weights, chosen, 0);
    const Id rows = site.reshape(
        x, transposed ? Extents{shape[0], 1, 1, depth} : Extents{shape[0], 1, depth, 1});
    y = site.reshape(sum_of_products(site, rows, matrices, {transposed ? 3U : 2U}), shape);
  }
  if (site.has(3))
    y = map(site, Function::add, y,
            gather_along(site, site.real_input(3, {groups, shape[2]}), chosen, 0));
  site.give(y);
}

}  // namespace rules
}  // namespace sennit::detail

namespace sennit::detail::operators {

inline constexpr Operator GroupedMatMul{.name = "GroupedMatMul",
                                        .rule = rules::grouped_matmul,
                                        .inputs = 4,
                                        .attributes = {{"transB"}},
                                        .is_layer = true};

}  // namespace sennit::detail::operators
