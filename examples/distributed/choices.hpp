#pragma once

// The policies, orders, codecs and outer optimisers that a command line names.

#include <span>
#include <string>
#include <vector>

#include <sennit/distributed.hpp>

namespace training {

/// The policies are template parameters, so a choice at run time is a policy of its own.
struct ChosenPolicy {
  std::string name;
  sennit::BApu b_apu{};
  double max_staleness =
      name == "b-apu" ? b_apu.max_staleness : sennit::Asynchronous{}.max_staleness;
  bool is_synchronous = name == "sync" || name == "proportional";

  [[nodiscard]] std::vector<sennit::Level> levels(
      std::span<const sennit::WorkerSpeed> workers) const {
    if (name == "sync") return sennit::Synchronous::levels(workers);
    if (name == "proportional") return sennit::Proportional::levels(workers);
    return name == "async" ? sennit::Asynchronous::levels(workers) : b_apu.levels(workers);
  }
};

struct ChosenOrder {
  std::string name;

  [[nodiscard]] sennit::Seconds key(const sennit::Job& job) const {
    if (name == "fifo") return sennit::Fifo::key(job);
    return name == "shortest" ? sennit::ShortestFirst::key(job) : sennit::FifoT{}.key(job);
  }
};

inline sennit::AnyUpdateCodec chosen_codec(const std::string& name) {
  if (name == "bf16") return sennit::Bf16Codec{};
  if (name == "int8") return sennit::Int8Codec{};
  if (name == "top-k") return sennit::TopKCodec{};
  return {};
}

inline sennit::AnyOuterOptimiser chosen_outer_optimiser(const std::string& name) {
  if (name == "nesterov") return sennit::OuterNesterov{};
  if (name == "staleness") return sennit::StalenessCorrected<>{};
  return {};
}

}  // namespace training
