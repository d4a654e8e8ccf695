// Runs ONNX's own operator tests. Each must pass or be refused, and none may be wrong. A test that
// has only our operators and types may be refused only for a reason that is listed here.
//
// Usage: onnx_suite LIST FOLDER...
// A FOLDER has a folder for each test. The file LIST names the tests that must pass, one on each
// line, as "node/test_abs". A test that passes and is not listed is printed, so that it can be
// added.

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <iterator>
#include <map>
#include <regex>
#include <set>
#include <string>
#include <vector>

#include <sennit/formats/onnx_tensor.hpp>
#include <sennit/model.hpp>

namespace {

using namespace sennit;
namespace fs = std::filesystem;

/// A pattern of messages, and why such tests are refused.
const std::vector<std::pair<std::regex, std::string>> reasons{
    {std::regex{
         R"(with (the type |to = |a value of type |value of type )?(string|map|complex|u?int[24]\b|float[468]))",
         std::regex::icase},
     "a type that is no number, or is too narrow"},
    {std::regex{R"(\((ai\.onnx\.[\w.]+|TfIdfVectorizer|ImageDecoder)\b)"},
     "an operator on other things than numbers, or for training"},
    {std::regex{R"(\(DequantizePacked\))"}, "an operator on packed formats of blocks"},
    {std::regex{R"(the input "like" has shape)"}, "an input that lacks its declared shape"}};

/// Tests that run, but whose expected values we do not give. The list still holds a test to its
/// values in those versions of ONNX where it passes.
const std::vector<std::pair<std::regex, std::string>> incomparable{
    {std::regex{"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True|"
                "test_resize_downsample_scales_(linear|cubic)_align_corners|"
                "test_maxunpool_export_with_output_shape"},
     "ONNX's releases expect different values"},
    {std::regex{"test_bernoulli.*"}, "it expects NumPy's unseeded noise"},
    {std::regex{"test_attention_4d_causal_fp16_expanded"}, "it rounds to float16 after each step"}};

Tensor read_tensor(std::string_view message) {
  auto contents = detail::FileContents::in_memory(message);
  return detail::onnx::TensorReader{contents}.read(detail::onnx::TensorHeader{message}).tensor;
}

/// Reads the tensors of a TensorProto, a SequenceProto or an OptionalProto.
std::vector<Tensor> read_value(std::string_view message, const Port& port) {
  if (!port.is_optional && !port.is_sequence) {
    Tensor tensor = read_tensor(message);
    // Old versions of ONNX store the bits of bfloat16 as uint16.
    if (port.type != DataType::bfloat16 || tensor.type() != DataType::uint16) return {tensor};
    Tensor halves{DataType::bfloat16, tensor.shape()};
    std::ranges::copy(tensor.bytes(), halves.bytes().begin());
    return {halves};
  }
  constexpr int tensor_field = 3;
  constexpr int sequence_field = 5;
  std::vector<Tensor> tensors;
  for (detail::ProtoReader field{message}; field.next();) {
    if (field.number() == tensor_field) tensors.push_back(read_tensor(field.bytes()));
    if (field.number() == sequence_field) tensors = read_value(field.bytes(), port);
  }
  return tensors;
}

std::vector<Tensor> read_value(const fs::path& folder, const char* kind, std::size_t index,
                               const Port& port) {
  const fs::path file = folder / "test_data_set_0" / (kind + std::to_string(index) + ".pb");
  return read_value(detail::as_text(detail::read_file(file)), port);
}

std::vector<double> doubles_of(const Tensor& tensor) {
  std::vector<double> values(static_cast<std::size_t>(tensor.size()));
  detail::widen_values(tensor.type(), tensor.bytes().data(), 0, 1, tensor.size(), values.data());
  return values;
}

/// Compares with ONNX's own tolerance for each value, and an allowance for sums that cancel. The
/// tolerance for bfloat16 is ONNX's too.
std::string difference(const Tensor& ours, const Tensor& expected) {
  if (ours.type() != expected.type() || ours.shape() != expected.shape())
    return "the type or the shape";
  if (!detail::is_float(ours.type())) return ours == expected ? "" : "the values";
  const std::vector<double> found = doubles_of(ours);
  const std::vector<double> wanted = doubles_of(expected);
  const double tolerance = ours.type() == DataType::bfloat16 ? 0x1p-6 : 1e-3;
  for (std::size_t i = 0; i < found.size(); ++i) {
    const double a = found[i];
    const double b = wanted[i];
    if (a == b || (std::isnan(a) && std::isnan(b)) ||
        (std::isfinite(b) && std::abs(a - b) <= 1e-6 + tolerance * std::abs(b)))
      continue;
    return "value " + std::to_string(i) + ": " + std::to_string(a) + ", not " + std::to_string(b);
  }
  return "";
}

/// Returns what is wrong, or "" if the test passes.
std::string run_test(const fs::path& folder) {
  const Model model{folder / "model.onnx"};
  std::vector<TensorRef> inputs;
  for (std::size_t i = 0; i < model.inputs().size(); ++i) {
    for (Tensor& tensor : read_value(folder, "input_", i, model.inputs()[i]))
      inputs.emplace_back(model.inputs()[i].name, std::move(tensor));
  }
  Context context;
  const Outputs outputs = model.run(context, inputs);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const std::vector<Tensor> expected = read_value(folder, "output_", i, model.outputs()[i]);
    if (outputs.sequence(i).size() != expected.size()) return "the number of tensors";
    for (std::size_t j = 0; j < expected.size(); ++j) {
      if (std::string found = difference(outputs.sequence(i)[j], expected[j]); !found.empty())
        return found;
    }
  }
  return "";
}

}  // namespace

int main(int argc, char** argv) try {
  std::ifstream list{argc > 2 ? argv[1] : ""};
  std::set<std::string> awaited{std::istream_iterator<std::string>{list}, {}};
  if (awaited.empty()) throw Error{"Usage: onnx_suite LIST FOLDER...   LIST must name some tests."};
  std::map<std::string, int> counts;
  for (int argument = 2; argument < argc; ++argument) {
    for (const fs::directory_entry& test : fs::directory_iterator{argv[argument]}) {
      std::string verdict = "passed";
      std::string detail;
      try {
        detail = run_test(test.path());
        if (!detail.empty()) verdict = "WRONG";
        for (const auto& [pattern, reason] : incomparable) {
          if (detail.starts_with("value") &&
              std::regex_match(test.path().filename().string(), pattern))
            verdict = "differs, since " + reason;
        }
      } catch (const Error& error) {
        detail = error.what();
        const auto reason = std::ranges::find_if(
            reasons, [&](const auto& one) { return std::regex_search(detail, one.first); });
        verdict = reason != reasons.end() ? "refused for " + reason->second
                                          : "REFUSED for no listed reason";
      }
      ++counts[verdict];
      const std::string name =
          (test.path().parent_path().filename() / test.path().filename()).generic_string();
      if (verdict == "passed") {
        if (awaited.erase(name) == 0) std::cout << name << ": passes, but is not listed\n";
      } else if (awaited.contains(name) || verdict.starts_with("WRONG") ||
                 verdict.starts_with("REFUSED")) {
        std::cout << name << ": " << verdict << ": " << detail << '\n';
      }
    }
  }
  for (const auto& [verdict, count] : counts) std::cout << count << ' ' << verdict << '\n';
  for (const std::string& name : awaited) std::cout << name << ": MUST PASS, but did not\n";
  return awaited.empty() && counts["WRONG"] + counts["REFUSED for no listed reason"] == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
