// Training on the GPU, against the CPU's.

#include <sennit/cuda/train.cuh>
#ifdef SENNIT_EMULATED
#include <sennit/cuda/train/update.cuh>
#endif

#include "cuda/open_capture.hpp"
#include "cuda/support.hpp"
#include "train/cases.hpp"
#include "train/long_sums.hpp"
#include "train/overflow.hpp"
#include "train/random_nets.hpp"
#include "train/samples.hpp"

namespace sennit::test {
namespace {

TEST_CASE("each operator's gradient on the GPU is the CPU's", "[train]") {
  Cases all = gradient_cases();
  for (std::int64_t seed = 0; seed < cases(20); ++seed) {
    all.emplace_back("conv", random_conv_net(seed, 12));
    all.emplace_back("product", random_product_net(seed, 70));
  }
  add_case(all, "long sums", [](Net& n) {
    return n("Mul", {n.parameter({2, 1}), n.parameter({2, 9000})});
  });
  Context cpu;
  std::int64_t seed = 0;
  for (const auto& [name, net] : all) {
    CAPTURE(name, seed);
    const Scene scene{seed++};
    Rig rig;
    require_near(seed % 2 == 0
                     ? net.gradients(rig.context)
                     : net.gradients(rig.context, {.memory_reuse = MemoryReuse::checkpoints},
                                     BranchParallel{}),
                 net.gradients(cpu), model_tolerance);
  }
}

std::vector<training::Sample> small_samples() {
  return {training::cnn_sample({8, 8, 3, 4}, 5), training::speech_sample({6, 4, 10}, 7, 3),
          training::translation_sample({9, 11, 8}, 4, 3), training::video_sample({5, 3, 6}, 12, 2)};
}

TEST_CASE("gradients that are long sums do not drift on the GPU", "[train]") {
  const Scene scene;
  Rig rig;
  check_long_gradients([&](const Net& net) { return net.gradients(rig.context); }, 5000);
}

TEST_CASE("a few steps of each example's model match the CPU's, with all floats on the GPU",
          "[train][small]") {
  for (const training::Sample& sample : small_samples()) {
    CAPTURE(sample.name);
    const Scene scene{1};
    Rig rig;
    Context cpu;
    // Adam would blow the rounding of a gradient near zero up to a whole step, but for its epsilon.
    const Adam adam{.learning_rate = 0.02F, .epsilon = 1e-3F};
    Trainer trainer{rig.context, sample.network, sample.loss, adam, {.clip_norm = 0.5F}};
    Trainer expected{cpu, sample.network, sample.loss, adam, {.clip_norm = 0.5F}};
    for (int step = 0; step < 3; ++step) {
      for (Trainer* one : {&trainer, &expected}) {
        if (step == 1) one->accumulate(refs(sample.batch));
        CHECK(!one->step(refs(sample.batch)).skipped);
      }
    }
    require_near(trainer.weights(), expected.weights(), model_tolerance);
    CHECK_THAT((Floats{trainer.evaluate(refs(sample.batch))}),
               IsCloseTo({expected.evaluate(refs(sample.batch))}, model_tolerance));
    // The host checks the labels and the lengths, and makes attention's mask of them.
    for (const StepProfile& step : trainer.profile(refs(sample.batch)).steps) {
      CAPTURE(step.op, step.kernel);
      CHECK((step.device == Device::accelerator || step.kernel == "custom" ||
             step.op == "CastLike" || step.op == "Less" || step.op == "Where"));
    }
    TensorDict saved;
    trainer.store(saved);
    expected.load(saved);
    CHECK(expected.weights() == trainer.weights());
  }
}

TEST_CASE("a trainer's whole life leaves another thread's capture valid", "[train][captures]") {
  const Scene scene;
  const training::Sample sample = training::video_sample({2, 2, 3}, 2, 1, false);
  Context cpu;
  Trainer expected{cpu, sample.network, sample.loss, Sgd{}};
  expected.step(refs(sample.batch));
  check_beside_captures([&] {
    Rig rig;
    Trainer trainer{rig.context, sample.network, sample.loss, Sgd{}};
    trainer.set_weights(trainer.weights());
    trainer.step(refs(sample.batch));
    require_near(trainer.weights(), expected.weights(), model_tolerance);
  });
}

TEST_CASE("narrow precisions on the GPU stay near fp32, and integers round as on the CPU",
          "[train]") {
  Context cpu;
  const auto all_of = [](const TensorDict& dict) {
    Floats all;
    for (const std::string& name : dict.names())
      std::ranges::copy(dict.get(name), std::back_inserter(all));
    return all;
  };
  for (const training::Sample& sample : small_samples()) {
    const Scene scene{2};
    Rig rig;
    Net net;
    net.graph = sample.network;
    net.loss = sample.loss;
    net.batch = sample.batch;
    const Floats exact = all_of(net.gradients(cpu));
    for (const auto& [precision, tolerance] :
         {std::pair{Precision::float16, 1e-2}, {Precision::bfloat16, 1e-1}}) {
      CAPTURE(sample.name, to_string(precision));
      if (!device_has(detail::format_for(precision))) continue;
      const Floats narrow = all_of(
          net.gradients(rig.context, {.precision = precision, .loss_scaling = LossScaling{256}}));
      CHECK_THAT(narrow, is_near(exact, tolerance));
      CHECK_THAT(narrow, !is_near(exact, 1e-5));
    }
    for (const Precision precision : {Precision::int8, Precision::int4})
      require_near(net.gradients(rig.context, {precision}), net.gradients(cpu, {precision}),
                   model_tolerance);
  }
}

TEST_CASE("on the GPU an update stores nothing that is not finite, and clips a huge gradient",
          "[train]") {
  const Scene scene{5};
  Rig rig;
  require_overflows_skipped(rig.context);
  require_huge_gradients_clipped(rig.context);
#ifdef SENNIT_EMULATED  // for a real GPU, a user's rule would need this file to go through nvcc
  require_skipped(rig.context, ReciprocalState{}, 0, 0.1F);
#endif
}

TEST_CASE("on the GPU an overflow is skipped until the scale fits, and bad input is named",
          "[train]") {
  const Scene scene{4};
  Rig rig;
  const training::Sample sample = small_samples()[2];
  Trainer trainer{rig.context,
                  sample.network,
                  sample.loss,
                  RmsProp{},
                  {.precision = Precision::float16, .loss_scaling = LossScaling{0x1p22F}}};
  const TensorDict before = trainer.weights();
  CHECK(trainer.step(refs(sample.batch)).skipped);
  CHECK(trainer.weights() == before);
  for (int i = 0; i < 12 && trainer.updates() == 0; ++i) trainer.step(refs(sample.batch));
  CHECK(trainer.updates() == 1);
  for (const auto& [input, what] : {std::pair{0, "index at [0, 1] is 99"},
                                    {1, "length at [1] is 99"},
                                    {4, "label at [0, 1] is 99"}}) {
    Tensors batch = sample.batch;
    batch[input].values<std::int32_t>()[1] = 99;
    CHECK_REFUSED(trainer.step(refs(batch)), what);
  }
}

}  // namespace
}  // namespace sennit::test
