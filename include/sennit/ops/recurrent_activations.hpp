#pragma once

// The attributes of ONNX's LSTM, GRU and RNN that choose their activations.

#include <algorithm>
#include <array>
#include <string>
#include <string_view>
#include <vector>

#include <sennit/core/letter_case.hpp>
#include <sennit/plan/operator_table.hpp>
#include <sennit/plan/site.hpp>
#include <sennit/rnn/adjustable_cells.hpp>

namespace sennit::detail::rules {

struct NamedActivation {
  std::string_view name;  ///< In lower case.
  CellActivation usual;   ///< The activation with its default alpha and beta.
  int settings = 0;       ///< 1 if it takes an alpha, and 2 if it takes a beta too.
};

/// Returns ONNX's activation of this name, in any letter case, or null.
inline const NamedActivation* find_activation(std::string name) {
  using Kind = CellActivation::Kind;
  static constexpr std::array<NamedActivation, 11> all{
      {{"sigmoid", {Kind::sigmoid}},
       {"tanh", {Kind::tanh}},
       {"relu", {Kind::line, 1, 0, 0}},
       {"affine", {Kind::line, 1, 0}, 2},
       {"leakyrelu", {Kind::leaky_relu, 0.01F}, 1},
       {"thresholdedrelu", {Kind::threshold}, 1},
       {"scaledtanh", {Kind::tanh}, 2},
       {"hardsigmoid", {Kind::line, 0.2F, 0.5F, 0, 1}, 2},
       {"elu", {Kind::elu}, 1},
       {"softsign", {Kind::softsign}},
       {"softplus", {Kind::softplus}}}};
  name = lower_case(std::move(name));
  for (const NamedActivation& activation : all) {
    if (activation.name == name) return &activation;
  }
  return nullptr;
}

/// Returns the default activations of one direction of the operator `op`.
inline std::vector<std::string> usual_activations(const std::string& op) {
  if (op == "RNN") return {"tanh"};
  if (op == "GRU") return {"sigmoid", "tanh"};
  return {"sigmoid", "tanh", "tanh"};
}

/// Objects to an activation that ONNX does not list, and to a list that is not for one direction or
/// for two.
inline std::string unknown_activations(const GraphNode& node) {
  for (const Attribute& attribute : node.attributes) {
    if (attribute.name != "activations") continue;
    const auto* names = std::get_if<std::vector<std::string>>(&attribute.value);
    if (names == nullptr || names->empty()) return "activations";
    const std::size_t each = usual_activations(node.op).size();
    bool is_known = names->size() == each || names->size() == 2 * each;
    for (const std::string& name : *names) is_known = is_known && find_activation(name) != nullptr;
    if (!is_known) return "activations" + describe_value(attribute);
  }
  return "";
}

/// A node's activations. Those that are listed for one direction serve both.
class RecurrentActivations {
 public:
  explicit RecurrentActivations(const Site& site)
      : node_(site.node()),
        each_(usual_activations(node_.op).size()),
        names_(node_.attributes.get("activations", usual_activations(node_.op))) {
    for (std::string& name : names_) name = lower_case(std::move(name));
  }

  /// True if each direction has the activations `wanted`, which are in lower case.
  [[nodiscard]] bool are(const std::vector<std::string>& wanted) const {
    for (std::size_t i = 0; i < names_.size(); ++i) {
      if (names_[i] != wanted[i % each_]) return false;
    }
    return true;
  }

  /// Returns the constants of an adjustable cell, for one direction after the other.
  [[nodiscard]] std::vector<float> constants(int64_t directions, float clip, bool couples) const {
    const std::vector<CellActivation> listed = with_settings();
    std::vector<float> all;
    for (std::size_t direction = 0; direction < to_size(directions); ++direction) {
      std::array<CellActivation, 3> own;
      for (std::size_t i = 0; i < each_; ++i)
        own[i] = listed[(direction * each_ + i) % listed.size()];
      own[0].clip = own[1].clip = clip;  // ONNX Runtime does not clip the argument of h
      AdjustableCell::append_constants(own, couples, all);
    }
    return all;
  }

 private:
  /// Returns the listed activations. Each one that takes an alpha or a beta takes the next of its
  /// list. But where an RNN lists a value for each direction, each takes its own, as in ONNX
  /// Runtime.
  [[nodiscard]] std::vector<CellActivation> with_settings() const {
    std::vector<CellActivation> all;
    all.reserve(names_.size());
    for (const std::string& name : names_) all.push_back(find_activation(name)->usual);
    for (const int setting : {1, 2}) {
      const char* const attribute = setting == 1 ? "activation_alpha" : "activation_beta";
      const auto values = node_.attributes.get(attribute, std::vector<float>{});
      const bool is_by_direction = each_ == 1 && values.size() == all.size();
      for (std::size_t i = 0, next = 0; i < all.size(); ++i) {
        if (find_activation(names_[i])->settings < setting) continue;
        const std::size_t place = is_by_direction ? i : next++;
        if (place < values.size()) {
          (setting == 1 ? all[i].alpha : all[i].beta) = values[place];
        } else if (names_[i] == "scaledtanh") {
          fail({attribute, " has no value for ScaledTanh, which has no default."});
        }
      }
    }
    return all;
  }

  const GraphNode& node_;
  std::size_t each_;  ///< The number of activations of one direction.
  std::vector<std::string> names_;
};

}  // namespace sennit::detail::rules
