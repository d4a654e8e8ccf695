// Continues each prompt with a language model's likeliest tokens. A `sennit::Session` keeps the
// cache of keys and values, which grows in place, so a token allocates nothing.
//
//     tokenise.py distilbert/distilgpt2 < prompts.txt > ids.txt
//     generate distilgpt2.onnx ids.txt --count 40 | tokenise.py distilbert/distilgpt2 --decode
//
// The model has its cache among its inputs and outputs, named as Optimum names them.
// bench/models/export_open.py writes such a file.

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <iostream>
#include <numeric>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include <CLI/CLI.hpp>
#include <nlohmann/json.hpp>

#include <sennit/model.hpp>

#include "standard_output.hpp"
#include "token_file.hpp"

namespace {

using Ids = std::vector<std::int64_t>;

struct Arguments {
  std::string model, tokens;
  std::int64_t count = 32;
  std::optional<std::int64_t> stop;
  int threads = 1;
  bool json = false;
};

void describe_options(CLI::App& app, Arguments& arguments) {
  app.option_defaults()->always_capture_default();
  app.add_option("MODEL", arguments.model, "An ONNX decoder with a cache")->required();
  app.add_option("TOKENS", arguments.tokens, "A file from tokenise.py, with a prompt on each line")
      ->required();
  app.add_option("--count", arguments.count, "The most tokens to add to each prompt")
      ->check(CLI::Range(1, 1 << 20));
  app.add_option("--stop", arguments.stop, "The id of the token that ends a text");
  app.add_option("--threads", arguments.threads, "Workers")->check(CLI::Range(1, 4096));
  app.add_flag("--json", arguments.json, "Print one JSON object");
}

/// Feeds each output "present.X" back into the input "past_key_values.X".
std::vector<sennit::Feedback> find_caches(const sennit::Model& model) {
  constexpr std::string_view past = "past_key_values.";
  std::vector<sennit::Feedback> caches;
  for (const sennit::Port& port : model.inputs()) {
    const std::string& name = port.name;
    if (name.starts_with(past) && port.shape && port.shape->size() == 4) {
      caches.push_back({"present." + name.substr(past.size()), name, 2});
    } else if (name != "input_ids" && name != "attention_mask" && name != "position_ids") {
      throw std::runtime_error("the model has the input \"" + name +
                               "\", but may have only input_ids, attention_mask, position_ids, and "
                               "past_key_values.* of [batch, heads, tokens, width].");
    }
  }
  if (caches.empty())
    throw std::runtime_error("the model has no input past_key_values.*; export it with its cache.");
  return caches;
}

/// Runs the model on one text, some tokens at a time.
class Decoder {
 public:
  Decoder(const sennit::Model& model, sennit::Context& context)
      : model_(model), session_(model, context, {.feedback = find_caches(model)}) {}

  /// Starts a text, and takes the memory for a prompt of this length and `count` more tokens. Past
  /// a usual context's length, the session takes memory as it needs it.
  void start(std::int64_t prompt, std::int64_t count) {
    constexpr std::int64_t most_reserved = 2048;
    session_.reset();
    ones_.assign(static_cast<std::size_t>(prompt + count), 1);
    positions_.resize(ones_.size());
    std::iota(positions_.begin(), positions_.end(), 0);
    past_ = 0;
    // The longest comes first, so that the cache is allocated once.
    for (std::int64_t past = prompt + std::min(count, most_reserved) - 2; past >= prompt; --past)
      reserve(past, 1);
    reserve(0, prompt);
  }

  /// Adds tokens to the text, and returns the likeliest next one.
  std::int64_t next(std::span<const std::int64_t> tokens) {
    const std::int64_t count = std::ssize(tokens);
    inputs_.clear();
    for (const sennit::Port& port : model_.inputs()) {
      const auto add = [&](std::span<const std::int64_t> values) {
        inputs_.emplace_back(values, std::array<std::int64_t, 2>{1, std::ssize(values)});
      };
      if (port.name == "input_ids") add(tokens);
      if (port.name == "attention_mask") add(std::span{ones_}.first(past_ + tokens.size()));
      if (port.name == "position_ids") add(std::span{positions_}.subspan(past_, tokens.size()));
    }
    session_.run(inputs_);
    past_ += tokens.size();
    const sennit::TensorRef output = session_.output(model_.outputs()[0].name);
    if (output.shape().size() != 3 || output.shape()[1] > count || output.values().empty())
      throw std::runtime_error("the model's first output must be [batch, tokens, vocabulary].");
    const std::span logits = output.values().last(static_cast<std::size_t>(output.shape()[2]));
    if (std::ranges::any_of(logits, [](float logit) { return std::isnan(logit); }))
      throw std::runtime_error("the model gave a logit that is NaN.");
    return std::ranges::max_element(logits) - logits.begin();
  }

 private:
  void reserve(std::int64_t past, std::int64_t count) {
    std::vector<sennit::ShapeRange> shapes;
    for (const sennit::Port& port : model_.inputs()) {
      sennit::Shape shape{1, port.name == "attention_mask" ? past + count : count};
      if (port.shape && port.shape->size() == 4)
        shape = {1, (*port.shape)[1], past, (*port.shape)[3]};
      shapes.push_back({port.name, shape});
    }
    session_.reserve(shapes);
  }

  const sennit::Model& model_;
  sennit::Session session_;
  std::vector<sennit::TensorRef> inputs_;
  Ids ones_, positions_;
  std::size_t past_ = 0;  ///< The number of tokens in the cache.
};

void run(const Arguments& arguments) {
  const std::vector<TokenLine> prompts = read_token_file(arguments.tokens);
  const sennit::Model model{arguments.model};
  sennit::Context context{sennit::ThreadPool{arguments.threads}};
  Decoder decoder{model, context};
  std::vector<Ids> texts;
  std::chrono::duration<double> time{};
  double added = 0;
  for (const TokenLine& prompt : prompts) {
    Ids& text = texts.emplace_back(prompt.ids);
    text.reserve(text.size() + static_cast<std::size_t>(arguments.count));
    try {
      decoder.start(std::ssize(text), arguments.count);
      const auto start = std::chrono::steady_clock::now();
      for (std::int64_t i = 0; i < arguments.count && (i == 0 || text.back() != arguments.stop);
           ++i) {
        text.push_back(decoder.next(std::span{text}.last(i == 0 ? text.size() : 1)));
        ++added;
      }
      time += std::chrono::steady_clock::now() - start;
    } catch (const sennit::Error& error) {
      throw std::runtime_error(arguments.tokens + ", line " + std::to_string(prompt.number) +
                               ", after " + std::to_string(text.size()) +
                               " tokens: " + error.what() +
                               " The model must know each id, and have a position for each token "
                               "of the prompt and of --count.");
    }
    for (std::size_t i = 0; i < text.size() && !arguments.json; ++i)
      std::cout << text[i] << (i + 1 < text.size() ? ' ' : '\n');
  }
  if (arguments.json)
    std::cout << nlohmann::json{{"ids", texts}, {"tokens_per_second", added / time.count()}}
              << '\n';
}

}  // namespace

int main(int argc, char** argv) try {
  CLI::App app{"Continues prompts with a language model."};
  Arguments arguments;
  describe_options(app, arguments);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return checked_exit("generate", app.exit(error) == 0 ? 0 : 2);
  }
  run(arguments);
  return checked_exit("generate", 0);
} catch (const std::exception& error) {
  std::cerr << "generate: " << error.what() << '\n';
  return 1;
}
