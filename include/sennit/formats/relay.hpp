#pragma once

// Imports Relay's text, as TVM prints it: `def @main(parameters) { %0 = op(...); ... result }`.

#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include <sennit/formats/relay_calls.hpp>
#include <sennit/formats/relay_weights.hpp>

namespace sennit::detail::relay {

class Importer {
 public:
  /// If `weights` is given, the parameters of `@main` that it lacks become the inputs. Otherwise
  /// the first parameter and any tuples do.
  Importer(Graph& graph, std::string_view text, const Weights* weights)
      : graph_(graph), weights_(weights), scanner_(text) {}

  /// Adds the function `@main` to the graph.
  [[gnu::cold]] void add_main() {
    while (scanner_.accept("type")) skip_braces();
    scanner_.expect("def");
    scanner_.expect("@main");
    scanner_.expect("(");
    for (bool first = true; !scanner_.accept(")"); first = false) {
      if (!first) scanner_.expect(",");
      scanner_.expect("%");
      const std::string name{scanner_.word()};
      scanner_.expect(":");
      define(name, parameter(name, first, 0));
    }
    require_weights_taken();
    while (!scanner_.accept("{")) skip("the body of @main");
    scanner_.require_at_most(max_nodes, "calls",
                             [](char c, bool follows_word) { return c == '(' && follows_word; });
    const Term result = body();
    scanner_.expect("}");
    if (!scanner_.at_end()) scanner_.refuse("the end, as only @main is supported,");
    add_outputs(result);
  }

 private:
  void skip(std::string_view awaited) {
    if (scanner_.at_end()) scanner_.refuse(awaited);
    scanner_.skip_character();
  }

  /// Throws if a tensor of the weights matches no parameter. A misspelt name would otherwise turn
  /// its parameter into an input.
  void require_weights_taken() const {
    if (weights_ == nullptr) return;
    for (const std::string& name : weights_->listing().names()) {
      if (!taken_.contains(name))
        fail({"the weights have \"", printable(name), "\", but @main has no such parameter."});
    }
  }

  void skip_braces() {
    while (!scanner_.accept("}")) skip("\"}\"");
  }

  template <class Body>
  decltype(auto) on_line(int64_t line, std::string_view what, const Body& make) {
    try {
      return make();
    } catch (const Error& error) {
      if (std::string_view{error.what()}.starts_with("line ")) throw;
      fail(error.code(), {"line ", line, ": ", what, ": ", error.what()});
    }
  }

  void define(const std::string& name, Term term) {
    if (!terms_.emplace(name, std::move(term)).second)
      fail({"line ", scanner_.line(), ": %", name, " is bound twice."});
  }

  TensorType tensor_type() {
    TensorType type;
    const bool has_axes = scanner_.accept("Tensor");
    if (has_axes) {
      scanner_.expect("[");
      scanner_.expect("(");
      while (!scanner_.accept(")")) {
        const int64_t extent = scanner_.accept("?")
                                   ? -1
                                   : parse_number<int64_t>(scanner_.word("an extent")).value_or(-2);
        if (extent < -1 || type.shape.size() == max_rank)
          fail(ErrorCode::limit_exceeded,
               {"line ", scanner_.line(), ": a shape must be up to ", max_rank, " extents."});
        type.shape.push_back(extent);
        scanner_.accept(",");
      }
      scanner_.expect(",");
    }
    const std::string_view name = scanner_.word("a type");
    const auto* const found =
        std::ranges::find(data_types, name, [](DataType one) { return to_string(one); });
    if (found == data_types.end())
      fail(ErrorCode::unsupported,
           {"line ", scanner_.line(), ": the type ", printable(name), " is not supported."});
    if (has_axes) scanner_.expect("]");
    type.type = *found;
    return type;
  }

  Term parameter(const std::string& name, bool is_data, int depth) {
    scanner_.require_depth(depth);
    const int64_t line = scanner_.line();
    if (scanner_.accept("(")) {
      std::vector<Term> fields;
      for (; !scanner_.accept(")"); scanner_.accept(","))
        fields.push_back(parameter(name + '.' + std::to_string(fields.size()), true, depth + 1));
      return on_line(line, name, [&] { return Term::tuple(fields); });
    }
    const TensorType type = tensor_type();
    if (weights_ != nullptr && weights_->listing().contains(name))
      return {on_line(line, name, [&] { return stored(name, type); })};
    const bool is_input = is_data || weights_ != nullptr;
    return {
        {},
        std::make_shared<Parameter>(Parameter{
            name, type, is_input, is_input ? graph_.input(name, type.type, type.shape) : Value{}})};
  }

  Value stored(const std::string& name, const TensorType& type) {
    taken_.insert(name);
    if (weights_->listing().shape(name) != type.shape)
      fail({"the weights have the shape ",
            {weights_->listing().shape(name)},
            ", but it must have ",
            {type.shape},
            "."});
    return add_weights(graph_, name, weights_->read(name, type.type));
  }

  /// Looks up a variable, or a field of a tuple such as `%x.0`. A name may have dots of its own, so
  /// the longest bound name counts.
  Term variable(std::string_view word) const {
    std::string name{word};
    std::vector<std::size_t> path;
    while (!terms_.contains(name)) {
      const std::size_t dot = name.rfind('.');
      const auto index = dot != std::string::npos && path.size() < 4
                             ? parse_number<std::size_t>(std::string_view{name}.substr(dot + 1))
                             : std::nullopt;
      if (!index)
        fail({"line ", scanner_.line(), ": %", printable(word), " is not bound before this."});
      path.push_back(*index);
      name.resize(dot);
    }
    Term term = terms_.at(name);
    for (auto index = path.rbegin(); index != path.rend(); ++index) {
      if (term.depth < 0) return term;  // the result of an operator that is refused later
      if (!term.fields || *index >= term.fields->size())
        fail({"line ", scanner_.line(), ": %", printable(word), " is no field of a tuple."});
      term = Term{(*term.fields)[*index]};
    }
    return term;
  }

  Term body() {
    while (scanner_.accept("%")) {
      const std::string name{scanner_.word()};
      if (!scanner_.accept("=")) return variable(name);
      define(name, expression('%' + name, 0));
      scanner_.expect(";");
    }
    return expression("result", 0);
  }

  /// Parses a literal, or returns nothing if `word` is no number. An integer is int32 unless it
  /// needs 64 bits or ends in `i64`. It never becomes a float.
  static std::optional<Tensor> number(std::string_view word, int64_t line) {
    if (const auto integer = parse_number<std::int32_t>(word)) return Tensor::scalar(*integer);
    if (const auto integer =
            parse_number<int64_t>(word.ends_with("i64") ? word.substr(0, word.size() - 3) : word))
      return Tensor::scalar(*integer);
    const std::optional<float> float_value = parse_number<float>(word);
    if (!float_value) return std::nullopt;
    if (word.find_first_not_of("+-0123456789") == std::string_view::npos)
      fail({"line ", line, ": ", printable(word), " is beyond the range of int64."});
    return Tensor::scalar(*float_value);
  }

  Term expression(const std::string& name, int depth, std::string_view word = {}) {
    scanner_.require_depth(depth);
    const int64_t line = scanner_.line();
    if (word.empty() && scanner_.accept("%")) return variable(scanner_.word());
    if (word.empty() && scanner_.accept("(")) {
      std::vector<Term> fields;
      for (; !scanner_.accept(")"); scanner_.accept(","))
        fields.push_back(expression(name, depth + 1));
      return on_line(line, name, [&] { return Term::tuple(fields); });
    }
    if (word.empty()) word = scanner_.word("an expression");
    if (std::optional<Tensor> scalar = number(word, line))
      return {graph_.constant(std::move(*scalar))};
    if (!scanner_.accept("("))
      fail(ErrorCode::unsupported, {"line ", line, ": \"", printable(word),
                                    "\" is not supported; only calls, tuples and numbers are."});
    return call(name, std::string{word}, line, depth);
  }

  /// Parses an attribute's value into `attributes`. Nested lists are flattened.
  void add_attribute(const std::string& op, std::string_view key, TextField& attributes) {
    const bool is_list = scanner_.accept("[");
    // Only for squeeze does an empty list differ from no list, so it is left unread and refused.
    if (is_list && scanner_.peek() == ']' && op == "squeeze")
      attributes.fields.push_back({.name = std::string{key} + "=[]", .line = scanner_.line()});
    int depth = is_list ? 1 : 0;
    do {
      if (is_list && scanner_.accept("[")) {
        scanner_.require_depth(++depth);
        continue;
      }
      if (is_list && scanner_.accept("]")) {
        --depth;
      } else {
        const int64_t line = scanner_.line();
        const bool is_text = scanner_.at_quote();
        const std::string value =
            is_text ? scanner_.quoted() : std::string{scanner_.word("a value")};
        if (is_text || value != "None")
          attributes.fields.push_back(
              {.name = std::string{key}, .line = line, .value = value, .is_listed = is_list});
      }
      if (depth > 0) scanner_.accept(",");
    } while (depth > 0);
  }

  Term call(const std::string& name, const std::string& op, int64_t line, int depth) {
    std::vector<Term> arguments;
    TextField attributes{.is_message = true};
    for (; !scanner_.accept(")"); scanner_.accept(",")) {
      const std::string_view word =
          scanner_.peek() == '%' || scanner_.peek() == '(' ? "" : scanner_.word("an argument");
      if (!word.empty() && scanner_.accept("=")) {
        add_attribute(op, word, attributes);
      } else {
        arguments.push_back(expression(name, depth + 1, word));
      }
    }
    return on_line(line, op, [&] {
      const bool follows_refusal =
          std::ranges::any_of(arguments, [](const Term& term) { return term.depth < 0; });
      Term result = follows_refusal && (op == "concatenate" || op == "stack")
                        ? arguments[0]
                        : CallBuilder{graph_, name, arguments, attributes}.build(op);
      const bool is_known = result.value || result.fields;
      std::vector<std::string> unread;
      if (is_known && result.depth >= 0) attributes.list_unread(unread);
      if (is_known && unread.empty()) return result;
      const Value value = graph_.add("relay." + op, {}, {}, name);
      std::string& unsupported = data_of(graph_).body.nodes.back().unsupported;
      for (const std::string& setting : unread)
        unsupported += (unsupported.empty() ? "" : " and ") + setting;
      return Term{value, nullptr, nullptr, -1};
    });
  }

  void add_outputs(const Term& term) {
    if (data_of(graph_).outputs.size() > max_nodes)
      fail(ErrorCode::limit_exceeded,
           {"the result has more than the limit of ", max_nodes, " tensors."});
    if (!term.fields) return graph_.output(term.tensor(graph_));
    for (const Term& field : *term.fields) add_outputs(field);
  }

  Graph& graph_;
  const Weights* weights_;
  Scanner scanner_;
  std::unordered_map<std::string, Term> terms_;
  std::unordered_set<std::string> taken_;  ///< The names of the weights that parameters have taken.
};

}  // namespace sennit::detail::relay
