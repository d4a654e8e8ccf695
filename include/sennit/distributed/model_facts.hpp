#pragma once

// What two trainers must agree on for their weights to be averaged: the model, and every setting
// but those of the arithmetic, since devices and precisions may differ.

#include <map>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include <sennit/core/hash.hpp>
#include <sennit/train/graph_hash.hpp>
#include <sennit/train/session_store.hpp>

namespace sennit::detail {

struct Fact {
  std::string subject;
  std::string value;

  static auto fields(auto& self) { return std::tie(self.subject, self.value); }
};

inline std::vector<Fact> facts_of(const TrainingSession& session) {
  std::vector<Fact> facts;
  const FlatState& state = session.state;
  for (const Parameter& one : state.table.list) {
    facts.push_back({"the shape of \"" + one.name + '"', ""});
    MessagePart{one.shape}.append_to(facts.back().value);
  }
  for (const auto& [key, value] : settings_of(session)) {
    if (key != "precision" && !key.starts_with("loss_scaling"))
      facts.push_back({"the setting " + key, value});
  }
  facts.push_back({"the hash of the operators, the constants and the loss",
                   graph_hash(data_of(session.objective()))});
  std::vector<float> frozen(to_size(state.table.floats() - state.changing));
  session.device->copy(state.master_weights() + state.changing, frozen.data(), std::ssize(frozen));
  facts.push_back({"the hash of the frozen weights",
                   std::to_string(Hash{}.add_bytes(std::span{frozen}).value)});
  return facts;
}

inline void require_same_model(const std::vector<Fact>& own, const std::vector<Fact>& other,
                               int worker) {
  std::map<std::string, std::string> theirs;
  for (const Fact& fact : other) theirs[fact.subject] = fact.value;
  const auto refuse = [&](const std::string& subject, const std::string& there,
                          const std::string& here) {
    fail({"worker ", worker, " has another model: ", subject, " is ", there, " there, but ", here,
          " on the server. Start all ranks with the same model and settings."});
  };
  for (const Fact& fact : own) {
    const auto found = theirs.extract(fact.subject);
    if (!found || found.mapped() != fact.value)
      refuse(fact.subject, found ? found.mapped() : "missing", fact.value);
  }
  if (!theirs.empty()) refuse(theirs.begin()->first, theirs.begin()->second, "missing");
}

/// Each of the program's own settings that a worker names must have that value on the server.
inline void require_same_settings(const std::map<std::string, std::string>& own,
                                  const std::vector<Fact>& other, int worker) {
  for (const auto& [name, value] : other) {
    const auto found = own.find(name);
    if (found != own.end() && found->second == value) continue;
    fail({"worker ", worker, " has ", name, " = ", value, ", but the server has ",
          found != own.end() ? found->second : "none",
          ". Start all ranks with the same settings."});
  }
}

}  // namespace sennit::detail
