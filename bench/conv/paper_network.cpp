// Whole networks beside the same ones with the MEC paper's algorithm for every convolution.

#include <cmath>
#include <cstdint>
#include <functional>
#include <iomanip>
#include <iostream>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include <sennit/model.hpp>

#include "conv/contender.hpp"
#include "support/deviation.hpp"
#include "support/networks.hpp"
#include "support/program.hpp"
#include "support/timing.hpp"

namespace sennit::bench {
namespace {

constexpr const char* paper_conv = "PaperMec";

struct Settings {
  std::vector<int> threads{1, 2};
  int rounds = 7;
};

/// The paper's lowering and OpenBLAS's products. A pointwise layer is one product with no lowering,
/// as in any framework.
PreparedOperator prepare_paper_conv(const OperatorSetup& setup, int threads) {
  const Shape& x = setup.inputs()[0].shape;
  const Shape& w = setup.inputs()[1].shape;
  const auto stride = setup.attributes().get<Shape>("strides", {});
  const auto pads = setup.attributes().get<Shape>("pads", {});
  const Conv2dShape shape{.batch = x[0],
                          .height = x[1],
                          .width = x[2],
                          .channels = x[3],
                          .filters = w[3],
                          .kernel = {w[0], w[1]},
                          .stride = {stride[0], stride[1]},
                          .padding = {pads[0], pads[1], pads[2], pads[3]}};
  struct Bound {
    std::vector<float> bias;
    Problem problem{};
    Contender contender{};
  };
  const auto bound = std::make_shared<Bound>(Bound{std::vector<float>(detail::to_size(w[3]))});
  const auto output = shape.output_shape();
  return {{{DataType::float32, {output.begin(), output.end()}}}, [=](OperatorRun& run) {
            const Problem problem{
                shape,       threads,      run.inputs()[0].values(), run.inputs()[1].values(),
                bound->bias, run.output(0)};
            if (problem.input.data() != bound->problem.input.data() ||
                problem.output.data() != bound->problem.output.data()) {
              bound->problem = problem;
              bound->contender = blas_contenders(problem).at(shape.kernel == Extent2d{} ? 0 : 1);
            }
            bound->contender.run();
          }};
}

/// Returns the median of the rounds' speed-ups.
double speed_up(const std::function<Graph(const char*)>& network, std::int64_t size, int threads,
                int rounds) {
  const CustomOperator conv{.name = paper_conv,
                            .attributes = {"strides", "pads"},
                            .prepare = [threads](const OperatorSetup& setup) {
                              return prepare_paper_conv(setup, threads);
                            }};
  const BasicModel<Sequential> ours{network(nullptr)};
  const BasicModel<Sequential> paper{network(paper_conv), {.operators = {conv}}};
  Context context{OpenMp{threads}};
  const std::vector<Tensor> inputs{{test::Random{1}.values(3 * size * size), {1, 3, size, size}}};

  const Outputs expected = paper.run(context, inputs);
  const Outputs found = ours.run(context, inputs);
  test::Deviation deviation;
  for (std::size_t i = 0; i < found[0].values().size(); ++i)
    deviation.add(static_cast<double>(found[0].values()[i]),
                  static_cast<double>(expected[0].values()[i]));
  if (!deviation.within(1e-4)) throw std::runtime_error{"the two networks disagree."};

  const auto seconds = [&](const BasicModel<Sequential>& model) {
    return time_runs([&] { static_cast<void>(model.run(context, inputs)); }, 3);
  };
  std::vector<double> ratios;
  for (int round = 0; round < rounds; ++round) {
    const double theirs = seconds(paper);
    ratios.push_back(theirs / seconds(ours));
  }
  return median(ratios);
}

void describe_options(CLI::App& app, Settings& settings) {
  app.add_option("--threads", settings.threads, "Numbers of threads")
      ->delimiter(',')
      ->check(CLI::Range(1, 4096));
  app.add_option("--rounds", settings.rounds, "Turns each")->check(CLI::Range(1, 10000));
}

void report(const Settings& settings) {
  std::cout << blas_version() << "\n\n| Network | vs the paper's MEC |\n|---|--:|\n"
            << std::fixed << std::setprecision(2);
  const auto row = [&](const char* name, const std::function<Graph(const char*)>& network,
                       std::int64_t size) {
    std::cout << "| " << name << " |";
    for (const char* separator = " "; const int threads : settings.threads)
      std::cout << std::exchange(separator, ", ")
                << speed_up(network, size, threads, settings.rounds);
    std::cout << " |\n";
  };
  row("VGG-16", Networks::vgg16, 224);
  row(
      "GoogLeNet", [](const char* conv) { return Networks::googlenet(1, conv); }, 224);
  row("Inception-v3", Networks::inception_v3, 299);
}

}  // namespace
}  // namespace sennit::bench

int main(int argc, char** argv) {
  using namespace sennit::bench;
  return run_program(argc, argv, "Times whole networks beside the MEC paper's algorithm.",
                     describe_options, report);
}
