// Ranks sentences by how near they are in meaning to the first, with a sentence encoder such as
// all-MiniLM-L6-v2. A sentence's embedding is the mean of its tokens' outputs.
//
//     tokenise.py sentence-transformers/all-MiniLM-L6-v2 < sentences.txt > ids.txt
//     embed_text model.onnx ids.txt
//
// The model is onnx/model.onnx of Xenova/all-MiniLM-L6-v2 on Hugging Face.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <functional>
#include <iostream>
#include <numeric>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include <CLI/CLI.hpp>
#include <nlohmann/json.hpp>

#include <sennit/model.hpp>

#include "standard_output.hpp"
#include "token_file.hpp"

namespace {

struct Arguments {
  std::string model, tokens;
  std::size_t batch = 32;
  int threads = 1;
  bool json = false;
};

void describe_options(CLI::App& app, Arguments& arguments) {
  app.option_defaults()->always_capture_default();
  app.add_option("MODEL", arguments.model, "An ONNX encoder")->required();
  app.add_option("TOKENS", arguments.tokens, "A file from tokenise.py; its first line is the query")
      ->required();
  app.add_option("--batch", arguments.batch, "Sentences in one run")->check(CLI::Range(1, 65536));
  app.add_option("--threads", arguments.threads, "Workers")->check(CLI::Range(1, 4096));
  app.add_flag("--json", arguments.json, "Print one JSON object");
}

struct Sentence : TokenLine {
  std::vector<double> embedding{};  ///< It has length 1.
  double similarity = 0;
};

/// Returns the model's inputs for sentences of which the last is the longest, padded with zeros.
std::vector<sennit::Tensor> make_inputs(const sennit::Model& model,
                                        std::span<const Sentence> batch) {
  const std::size_t length = batch.back().ids.size();
  std::vector<sennit::Tensor> inputs;
  for (const sennit::Port& port : model.inputs()) {
    std::vector<std::int64_t> values(batch.size() * length);
    for (std::size_t i = 0; i < batch.size(); ++i) {
      const std::span row = std::span{values}.subspan(i * length, batch[i].ids.size());
      if (port.name == "input_ids") {
        std::ranges::copy(batch[i].ids, row.begin());
      } else if (port.name == "attention_mask") {
        std::ranges::fill(row, 1);
      } else if (port.name != "token_type_ids") {
        throw std::runtime_error(
            "the model has the input \"" + port.name +
            "\", but may have only input_ids, attention_mask and token_type_ids.");
      }
    }
    inputs.emplace_back(values, sennit::Shape{std::ssize(batch), std::ssize(batch.back().ids)});
  }
  return inputs;
}

void embed(const sennit::Model& model, sennit::Context& context, std::span<Sentence> batch) {
  const sennit::Outputs outputs = model.run(context, make_inputs(model, batch));
  const sennit::Shape& shape = outputs[0].shape();
  if (shape.size() != 3 || shape[0] != std::ssize(batch) ||
      shape[1] != std::ssize(batch.back().ids))
    throw std::runtime_error("the model's first output must be [sentences, tokens, features].");
  const auto features = static_cast<std::size_t>(shape[2]);
  const float* tokens = outputs[0].values().data();
  for (Sentence& sentence : batch) {
    std::vector<double>& sum = sentence.embedding;
    sum.resize(features);
    for (std::size_t i = 0; i < sentence.ids.size() * features; ++i)
      sum[i % features] += static_cast<double>(tokens[i]);
    const double length = std::sqrt(std::inner_product(sum.begin(), sum.end(), sum.begin(), 0.0));
    if (!std::isnormal(length)) throw std::runtime_error("an embedding is zero, or is not finite.");
    for (double& value : sum) value /= length;
    tokens += batch.back().ids.size() * features;
  }
}

/// If the model refuses a batch, this finds the sentence that it refuses.
void embed_or_blame(const sennit::Model& model, sennit::Context& context, std::span<Sentence> batch,
                    const std::string& file) try {
  embed(model, context, batch);
} catch (const sennit::Error&) {
  for (Sentence& one : batch) {
    try {
      embed(model, context, {&one, 1});
    } catch (const sennit::Error& error) {
      throw std::runtime_error(file + ", line " + std::to_string(one.number) + ", with " +
                               std::to_string(one.ids.size()) + " tokens: " + error.what());
    }
  }
}

void run(const Arguments& arguments) {
  std::vector<Sentence> sentences;
  for (const TokenLine& line : read_token_file(arguments.tokens)) sentences.push_back({line});
  if (sentences.size() < 2)
    throw std::runtime_error(arguments.tokens + ": there is a query, but no sentence to rank.");
  const sennit::Model model{arguments.model};
  sennit::Context context{sennit::ThreadPool{arguments.threads}};

  // Sentences of like lengths share a batch, so that little is padding. Without a mask, none may
  // be.
  const bool has_mask =
      std::ranges::count(model.inputs(), "attention_mask", &sennit::Port::name) > 0;
  std::ranges::stable_sort(sentences, {}, [](const Sentence& one) { return one.ids.size(); });
  for (std::span<Sentence> rest = sentences; !rest.empty();) {
    const std::span batch = rest.first(std::min(has_mask ? arguments.batch : 1, rest.size()));
    embed_or_blame(model, context, batch, arguments.tokens);
    rest = rest.subspan(batch.size());
  }

  std::ranges::sort(sentences, {}, &Sentence::number);
  const std::vector<double> query = sentences.front().embedding;
  sentences.erase(sentences.begin());
  for (Sentence& one : sentences)
    one.similarity = std::inner_product(query.begin(), query.end(), one.embedding.begin(), 0.0);
  std::ranges::stable_sort(sentences, std::greater{}, &Sentence::similarity);

  using Json = nlohmann::ordered_json;
  Json ranking;
  for (const Sentence& one : sentences) {
    ranking.push_back({{"line", one.number}, {"similarity", one.similarity}, {"text", one.text}});
    if (!arguments.json)
      std::printf("%7.4f  line %zu  %s\n", one.similarity, one.number, one.text.c_str());
  }
  if (arguments.json)
    std::cout << Json{{"ranking", ranking}}.dump(-1, ' ', false, Json::error_handler_t::replace)
              << '\n';
}

}  // namespace

int main(int argc, char** argv) try {
  CLI::App app{"Ranks sentences by their similarity to the first."};
  Arguments arguments;
  describe_options(app, arguments);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return checked_exit("embed_text", app.exit(error) == 0 ? 0 : 2);
  }
  run(arguments);
  return checked_exit("embed_text", 0);
} catch (const std::exception& error) {
  std::cerr << "embed_text: " << error.what() << '\n';
  return 1;
}
