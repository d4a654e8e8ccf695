#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include <sennit/dense.hpp>
#include <sennit/gemm/general_product.hpp>

#include "support/effort.hpp"
#include "support/epilogue.hpp"
#include "support/fenced.hpp"
#include "support/matchers.hpp"
#include "support/teams.hpp"

namespace sennit::test {
namespace {

void check_dense(std::int64_t rows, const DenseShape& shape, Random& random, Context& team) {
  const std::vector<float> input = random.values(rows * shape.inputs);
  const std::vector<float> weights = random.values(shape.outputs * shape.inputs);
  const Epilogue epilogue = random_epilogue(random, shape.outputs, rows * shape.outputs);
  std::vector<double> reference;
  for (auto row = input.begin(); row != input.end(); row += shape.inputs) {
    for (auto unit = weights.begin(); unit != weights.end(); unit += shape.inputs) {
      double sum = 0;
      for (std::int64_t k = 0; k < shape.inputs; ++k) sum += double{row[k]} * unit[k];
      reference.push_back(epilogue.finish(sum, reference.size()));
    }
  }

  for (const Isa isa : tested_isas()) {
    INFO(rows << 'x' << shape.inputs << " to " << shape.outputs << " on " << to_string(isa));
    const Dense<float> dense{shape, weights, epilogue.bias, {epilogue.activation.activation, isa}};
    REQUIRE(dense.isa() == isa);
    const Fenced output{std::vector<float>(reference.size(), not_a_number), true};
    Context serial;
    dense.run(serial, Fenced{input, true}.span(), output.span(),
              Fenced{epilogue.residual, true}.span());
    REQUIRE_THAT(output.copy(), IsCloseTo(reference));

    // Again on the team, with the residual in place.
    std::vector<float> again = epilogue.residual;
    again.resize(reference.size(), not_a_number);
    dense.run(team, input, again, std::span{again}.first(epilogue.residual.size()));
    REQUIRE(same_bits(again, output.copy()));
  }
}

TEST_CASE("every size of register tile matches the reference", "[kernels]") {
  Random random{1};
  Context context;
  for (std::int64_t rows = 1; rows <= 13; ++rows) {
    for (std::int64_t outputs = 4; outputs <= 148; outputs += 4) {
      check_dense(rows, {random.between(1, 9), outputs - random.pick({0, 0, 1, 3})}, random,
                  context);
    }
  }
}

TEST_CASE("general products match the reference, with the same bits however they are cut",
          "[kernels]") {
  Context context;
  for (std::int64_t seed = 0; seed < cases(60); ++seed) {
    Random random{seed};
    const std::int64_t rows = random.between(1, random.one_in(4) ? 110 : 14);
    const std::int64_t depth = random.between(1, random.one_in(3) ? 900 : 40);
    const std::int64_t columns = random.one_in(3) ? 128 : random.between(1, 300);
    const std::vector<float> a = random.values(rows * depth);
    const std::vector<float> b = random.values(depth * columns);
    Epilogue epilogue = random_epilogue(random, columns, rows * columns);
    if (!epilogue.residual.empty()) epilogue.bias.clear();
    using Factor = detail::Matrices<const float>;
    detail::GeneralProduct product{
        1,
        rows,
        depth,
        columns,
        random.one_in(2) ? Factor{a.data(), 0, depth, 1} : Factor{a.data(), 0, 1, rows},
        random.one_in(2) ? Factor{b.data(), 0, columns, 1} : Factor{b.data(), 0, 1, depth},
        {}};
    if (!epilogue.bias.empty()) product.addend = {epilogue.bias.data(), 0, 0};
    if (!epilogue.residual.empty()) product.addend = {epilogue.residual.data(), 0, columns};
    product.activation = detail::rule_of(epilogue.activation.activation);
    std::vector<double> reference;
    for (std::int64_t i = 0; i < rows * columns; ++i) {
      double sum = 0;
      for (std::int64_t k = 0; k < depth; ++k)
        sum += double{*product.a.at(0, i / columns, k)} * *product.b.at(0, k, i % columns);
      reference.push_back(epilogue.finish(sum, reference.size()));
    }

    for (const Isa isa : tested_isas()) {
      INFO("seed " << seed << ": " << rows << 'x' << depth << 'x' << columns << " on "
                   << to_string(isa));
      const auto& kernels = detail::panel_kernels<detail::WeightFormat::f32>({}, isa);
      const auto run = [&](std::int64_t workers) {
        const Fenced output{std::vector<float>(reference.size(), not_a_number), true};
        product.c = {output.span().data(), 0, columns};
        detail::runner_of(context).run(detail::GeneralProductJob{kernels, product, workers});
        return output.copy();
      };
      const std::vector<float> whole = run(1);
      REQUIRE_THAT(whole, IsCloseTo(reference));
      REQUIRE(same_bits(run(random.between(2, 5)), whole));
    }
  }
}

TEST_CASE("random dense layers match the reference on every target and team", "[kernels]") {
  std::vector<Context> contexts = every_context();
  for (std::int64_t seed = 0; seed < cases(40); ++seed) {
    Random random{seed};
    const DenseShape shape{random.pick({1, 40, 64, 65, 384, 385, 1000}), random.between(1, 600)};
    check_dense(random.between(1, random.pick({3, 40, 250})), shape, random,
                contexts[static_cast<std::size_t>(seed) % contexts.size()]);
  }
}

TEST_CASE("131,072 equal terms, which one running sum gets wrong, stay within the tolerance",
          "[kernels][large]") {
  const Isa isa = GENERATE(from_range(tested_isas()));
  const std::vector<float> tenths(1 << 17, 0.1F);
  Context context;
  std::vector<float> output(1);
  Dense<float>{{.inputs = 1 << 17}, tenths, {}, {.isa = isa}}.run(context, tenths, output);
  CHECK_THAT(output, IsCloseTo({double{0.1F} * 0.1F * (1 << 17)}));
}

TEST_CASE("a dense layer takes strided rows and new weights") {
  Dense<float> dense{{.inputs = 2, .outputs = 1}, std::vector<float>{0, 0}};
  dense.set_weights(std::vector<float>{1, 10}, std::vector<float>{100});
  std::vector<float> table{1, 2, 0, 3, 4, 0};
  const View<float, 2> view{table, {2, 3}};
  Context context;
  context.reserve(dense);
  dense.run(context, view.slice(1, 0, 2), view.slice(1, 2, 1));
  CHECK(table == std::vector<float>{1, 2, 121, 3, 4, 143});
  CHECK(dense.workspace_bytes() == 0);
}

TEST_CASE("a dense layer refuses wrong sizes and overlap") {
  std::vector<float> memory(20, 1);
  const std::span<float> all{memory};
  CHECK_REFUSED(Dense<float>({.inputs = 0}, all), "inputs is 0", "at least 1");
  CHECK_REFUSED(Dense<float>({3, 2}, all), "weights holds 20", "[2, 3] needs 6");
  CHECK_REFUSED(Dense<float>({3, 2}, all.first(6), all.first(3)), "bias holds 3");
  CHECK_REFUSED(Dense<float>({1LL << 40, 1LL << 40}, all), "overflows");
  const Dense<float> dense{{3, 2}, all.first(6)};
  Context context;
  CHECK_REFUSED(dense.run(context, all.first(7), all.last(4)), "holds 7", "inputs = 3");
  CHECK_REFUSED(dense.run(context, all.first(0), all.last(0)), "holds 0");
  CHECK_REFUSED(dense.run(context, all.first(6), all.last(5)), "output holds 5", "needs 4");
  CHECK_REFUSED(dense.run(context, all.first(6), all.subspan(5, 4)), "overlap");
  CHECK(memory == std::vector<float>(20, 1));
}

}  // namespace
}  // namespace sennit::test
