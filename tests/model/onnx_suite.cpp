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
    {std::regex{R"(\((Input|Output|Initializer) with|\(Cast with to|with value of type)"},
     "a type that we do not compute in"},
    {std::regex{R"(with opset [1-6],)"}, "an opset before 7"},
    {std::regex{R"(\([\w.]+\)[,.]|\((Loop|Scan|ai\.onnx\.[\w.]+) with)"},
     "an operator that we do not have"},
    {std::regex{R"(training_mode|BatchNormalization with 5 outputs)"}, "training"},
    {std::regex{"align_corners with a scale"}, "a Resize on which ONNX and ONNX Runtime disagree"},
    {std::regex{R"(MaxPool with 2 outputs)"}, "MaxPool's indices"},
    {std::regex{R"(\((Conv|ConvTranspose)\): .* 3 to 4 axes)"},
     "a convolution in three dimensions"}};

std::vector<Tensor> read_tensors(const fs::path& folder, const std::string& kind) {
  std::vector<Tensor> tensors;
  for (fs::path file;
       fs::exists(file = folder / (kind + '_' + std::to_string(tensors.size()) + ".pb"));) {
    const std::vector<std::byte> bytes = detail::read_file(file);
    auto contents = detail::FileContents::in_memory(detail::as_text(bytes));
    const detail::onnx::TensorHeader header{contents.text()};
    tensors.push_back(detail::onnx::TensorReader{contents}.read(header).tensor);
  }
  return tensors;
}

/// With ONNX's own tolerance for each value, and an allowance for sums that cancel.
std::string difference(const Tensor& ours, const Tensor& expected) {
  if (ours.type() != expected.type() || ours.shape() != expected.shape())
    return "the type or the shape";
  if (ours.type() != DataType::float32) return ours == expected ? "" : "the values";
  for (std::int64_t i = 0; i < ours.size(); ++i) {
    const float a = ours.values()[i];
    const float b = expected.values()[i];
    if (a == b || (std::isnan(a) && std::isnan(b)) ||
        (std::isfinite(b) && std::abs(a - b) <= 1e-6 + 1e-3 * std::abs(b)))
      continue;
    return "value " + std::to_string(i) + ": " + std::to_string(a) + ", not " + std::to_string(b);
  }
  return "";
}

/// Empty if it passes.
std::string run_test(const fs::path& folder) {
  const Model model{folder / "model.onnx"};
  const std::vector<Tensor> inputs = read_tensors(folder / "test_data_set_0", "input");
  const std::vector<Tensor> expected = read_tensors(folder / "test_data_set_0", "output");
  Context context;
  const Outputs outputs = model.run(context, std::vector<TensorRef>(inputs.begin(), inputs.end()));
  if (outputs.size() != expected.size()) return "the number of outputs";
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (std::string found = difference(outputs[i], expected[i]); !found.empty()) return found;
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
      } else if (awaited.contains(name) || !verdict.starts_with("refused")) {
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
