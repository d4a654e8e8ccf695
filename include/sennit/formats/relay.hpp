#pragma once

// Imports Relay's text, as TVM prints it: `def @main(parameters) { %0 = op(...); ... result }`.

#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include <sennit/formats/relay_calls.hpp>
#include <sennit/formats/relay_metadata.hpp>
#include <sennit/formats/relay_weights.hpp>

namespace sennit::detail::relay {

class Importer {
 public:
  /// If `weights` is given, the parameters of `@main` that it lacks become the inputs. Otherwise
  /// the first parameter and any tuples do.
  Importer(Graph& graph, std::string_view text, const Weights* weights)
      : graph_(graph), weights_(weights), metadata_(text), scanner_(text) {}

  /// Adds the function `@main` to the graph.
  [[gnu::cold]] void add_main() {
    while (scanner_.accept("type")) {
      skip_until(scanner_, "{");
      skip_braces();
    }
    scanner_.expect("def");
    scanner_.expect("@main");
    scanner_.expect("(");
    for (bool first = true; !scanner_.accept(")"); first = false) {
      if (!first) scanner_.expect(",");
      if (scanner_.accept("%")) {
        const std::string name = bound_name();
        scanner_.expect(":");
        define(name, parameter(name, first, 0));
      } else {  // an attribute of the function, such as `virtual_device` or `hash`
        scanner_.word("a parameter");
        scanner_.expect("=");
        skip_until(scanner_, "),");
      }
    }
    require_weights_taken();
    skip_until(scanner_, "{");
    scanner_.expect("{");
    scanner_.require_at_most(max_nodes, "calls",
                             [](char c, bool follows_word) { return c == '(' && follows_word; });
    const Term result = body(0);
    scanner_.expect("}");
    if (!scanner_.at_end()) scanner_.refuse("the end, as only @main is supported,");
    add_outputs(result);
  }

 private:
  /// Skips a block in braces, if one comes next.
  void skip_braces() {
    if (!scanner_.accept("{")) return;
    skip_until(scanner_, "}");
    scanner_.expect("}");
  }

  /// Reads the name of a parameter or of a `let`, and skips its `{virtual_device=...}`.
  std::string bound_name() {
    std::string name = read_name(scanner_);
    skip_braces();
    return name;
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
        const int64_t extent =
            scanner_.accept("?")
                ? -1
                : parse_number<int64_t>(split_suffix(scanner_.word("an extent")).digits)
                      .value_or(-2);
        if (extent < -1 || type.shape.size() == max_rank)
          fail(ErrorCode::limit_exceeded,
               {"line ", scanner_.line(), ": a shape must be up to ", max_rank, " extents."});
        type.shape.push_back(extent);
        scanner_.accept(",");
      }
      scanner_.expect(",");
    }
    const std::string_view name = scanner_.word("a type");
    const std::optional<DataType> found = type_named(name);
    if (!found)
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
    const int64_t rank = std::ssize(type.shape);
    if (const std::optional<std::string> key = stored_name(name))
      return {.value = on_line(line, name, [&, this] { return stored(*key, type); }), .rank = rank};
    const bool is_input = is_data || weights_ != nullptr;
    const Value input = is_input ? graph_.input(name, type.type, type.shape) : Value{};
    return {.parameter = std::make_shared<Parameter>(Parameter{name, type, is_input, input}),
            .rank = rank};
  }

  /// Returns a parameter's name among the weights, if they have it. TVM prints a "v" before a name
  /// that does not start with a letter.
  [[nodiscard]] std::optional<std::string> stored_name(const std::string& name) const {
    if (weights_ == nullptr) return std::nullopt;
    if (weights_->listing().contains(name)) return name;
    const bool has_prefix = name.size() > 1 && name[0] == 'v' && (name[1] < 'a' || name[1] > 'z') &&
                            (name[1] < 'A' || name[1] > 'Z');
    if (has_prefix && weights_->listing().contains(name.substr(1))) return name.substr(1);
    return std::nullopt;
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

  /// Parses bindings and the expression after them. A `let` hides an earlier variable of its name
  /// until the body ends.
  Term body(int depth) {
    std::vector<std::pair<std::string, std::optional<Term>>> hidden;
    std::optional<Term> result;
    while (!result) {
      if (accept_let()) {
        const std::string name = bound_name();
        if (scanner_.accept(":")) skip_until(scanner_, "=");
        scanner_.expect("=");
        Term term = expression('%' + name, depth);
        const auto earlier = terms_.find(name);
        hidden.emplace_back(
            name, earlier != terms_.end() ? std::optional{earlier->second} : std::nullopt);
        terms_.insert_or_assign(name, std::move(term));
        scanner_.expect(";");
      } else if (!scanner_.accept("%")) {
        result = expression("result", depth);
      } else if (const std::string name = read_name(scanner_); scanner_.accept("=")) {
        define(name, expression('%' + name, depth));
        scanner_.expect(";");
      } else {
        result = variable(name);
      }
    }
    for (; !hidden.empty(); hidden.pop_back()) {
      auto& [name, earlier] = hidden.back();
      terms_.erase(name);
      if (earlier) terms_.emplace(name, std::move(*earlier));
    }
    return *result;
  }

  [[nodiscard]] bool at_let() const {
    Scanner ahead = scanner_;
    return ahead.accept("let") && ahead.peek() == '%';
  }

  bool accept_let() { return at_let() && scanner_.accept("let") && scanner_.accept("%"); }

  /// Parses the rest of `meta[relay.Constant][index]`, after its first bracket.
  Term meta_constant(int64_t line) {
    const std::string kind{scanner_.word("a type")};
    scanner_.expect("]");
    scanner_.expect("[");
    const auto index = parse_number<std::size_t>(scanner_.word("an index"));
    if (!index)
      fail({"line ", line, ": the index of meta[", printable(kind), "] must be a number."});
    scanner_.expect("]");
    const std::string name = "meta[" + printable(kind) + "][" + std::to_string(*index) + ']';
    if (const auto earlier = terms_.find(name); earlier != terms_.end()) return earlier->second;
    return terms_[name] = on_line(line, name, [&] {
             if (kind != "relay.Constant") fail(ErrorCode::unsupported, {"it is no constant."});
             Tensor tensor = metadata_.constant(*index);
             const int64_t rank = std::ssize(tensor.shape());
             return Term{.value = add_weights(graph_, name, std::move(tensor)), .rank = rank};
           });
  }

  Term expression(const std::string& name, int depth, std::string_view word = {}) {
    scanner_.require_depth(depth);
    const int64_t line = scanner_.line();
    if (word.empty() && scanner_.accept("%")) return variable(read_name(scanner_));
    if (word.empty() && scanner_.accept("{")) return block("}", depth);
    if (word.empty() && scanner_.accept("(")) {
      if (at_let()) return block(")", depth);
      std::vector<Term> fields;
      for (; !scanner_.accept(")"); scanner_.accept(","))
        fields.push_back(expression(name, depth + 1));
      return on_line(line, name, [&] { return Term::tuple(fields); });
    }
    if (word.empty()) word = scanner_.word("an expression");
    if (word == "meta" && scanner_.accept("[")) return meta_constant(line);
    if (auto scalar = on_line(line, name, [&] { return parse_literal(word); }))
      return {.value = graph_.constant(std::move(*scalar)), .rank = 0};
    if (!scanner_.accept("("))
      fail(ErrorCode::unsupported, {"line ", line, ": \"", printable(word),
                                    "\" is not supported; only calls, tuples and numbers are."});
    return call(name, std::string{word}, line, depth);
  }

  Term block(std::string_view closer, int depth) {
    Term result = body(depth + 1);
    scanner_.expect(closer);
    return result;
  }

  /// Parses an attribute's value into `attributes`. Nested lists are flattened.
  void add_attribute(const std::string& op, std::string_view key, TextField& attributes) {
    if (key.ends_with("virtual_device")) return skip_until(scanner_, "),");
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
        const std::string value = is_text
                                      ? scanner_.quoted()
                                      : std::string{split_suffix(scanner_.word("a value")).digits};
        if (!is_text && value == "meta")
          fail(ErrorCode::unsupported,
               {"line ", line, ": ", key, " is a meta[...] object, but must be written out."});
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
          scanner_.peek() == '%' || scanner_.peek() == '(' || scanner_.peek() == '{'
              ? ""
              : scanner_.word("an argument");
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
      const bool is_known = result.value || result.parameter || result.fields;
      std::vector<std::string> unread;
      if (is_known && result.depth >= 0) attributes.list_unread(unread);
      if (is_known && unread.empty()) return result;
      // The node reads its arguments, so that those that are refused too are named with it.
      std::vector<Value> inputs;
      inputs.reserve(arguments.size());
      for (const Term& argument : arguments) inputs.push_back(argument.value);
      const Value value = graph_.add("relay." + op, inputs, {}, name);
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
  Metadata metadata_;  ///< It takes its section off the text before the scanner gets that.
  Scanner scanner_;
  std::unordered_map<std::string, Term> terms_;
  std::unordered_set<std::string> taken_;  ///< The names of the weights that parameters have taken.
};

}  // namespace sennit::detail::relay
