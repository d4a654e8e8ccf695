#pragma once

// What two trainers must agree on for their weights to be averaged. Devices and precisions may
// differ.

#include <algorithm>
#include <map>
#include <span>
#include <string>
#include <tuple>
#include <variant>
#include <vector>

#include <sennit/core/hash.hpp>
#include <sennit/rnn/cell_definition.hpp>
#include <sennit/train/session_store.hpp>

namespace sennit::detail {

struct Fact {
  std::string subject;
  std::string value;

  static auto fields(auto& self) { return std::tie(self.subject, self.value); }
};

inline void add_attribute(Hash& hash, const Attribute& attribute) {
  hash.add(attribute.name);
  std::visit(
      [&]<class T>(const T& value) {
        if constexpr (std::same_as<T, Tensor>) {
          hash.add_bytes(value.bytes());
        } else if constexpr (std::same_as<T, std::vector<std::string>>) {
          for (const std::string& text : value) hash.add(text);
        } else if constexpr (std::is_arithmetic_v<T>) {
          hash.add_bytes(std::span{&value, 1});
        } else {
          hash.add_bytes(std::span{value});
        }
      },
      attribute.value);
}

inline void add_values(Hash& hash, std::span<const Value> values) {
  for (const Value value : values) {
    const std::int32_t number = value.id();
    hash.add_bytes(std::span{&number, 1});
  }
}

inline void add_body(Hash& hash, const GraphBody& body) {
  for (const GraphNode& node : body.nodes) {
    add_values(hash.add(node.op), node.inputs);
    for (const Attribute& attribute : node.attributes) add_attribute(hash, attribute);
    for (const GraphBody& branch : node.branches) add_body(hash, branch);
    if (node.cell)
      hash.add(node.cell->traits.fingerprint).add_bytes(std::span{node.cell->constants});
  }
  add_values(hash, body.results);
}

inline std::vector<Fact> facts_of(const TrainingSession& session) {
  std::vector<Fact> facts;
  const FlatState& state = session.state;
  for (const Parameter& one : state.table.list) {
    facts.push_back({"the shape of \"" + one.name + '"', ""});
    MessagePart{one.shape}.append_to(facts.back().value);
  }
  for (const auto& [key, value] : settings_of(session)) {
    if (key == "frozen" || key.starts_with("optimiser"))
      facts.push_back({"the setting " + key, value});
  }
  Hash hash;
  const GraphData& graph = Access::data(session.objective());
  add_body(hash, graph.body);
  for (const auto& constant : graph.constants) {
    if (constant) hash.add_bytes(constant->bytes());
  }
  facts.push_back(
      {"the hash of the operators, the constants and the loss", std::to_string(hash.value)});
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
          " on the server."});
  };
  for (const Fact& fact : own) {
    const auto found = theirs.extract(fact.subject);
    if (!found || found.mapped() != fact.value)
      refuse(fact.subject, found ? found.mapped() : "missing", fact.value);
  }
  if (!theirs.empty()) refuse(theirs.begin()->first, theirs.begin()->second, "missing");
}

}  // namespace sennit::detail
