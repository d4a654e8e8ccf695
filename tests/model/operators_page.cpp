// Prints docs/operators.md, from the table of operators and from trials of each.

#include <algorithm>
#include <iostream>
#include <string>
#include <string_view>
#include <vector>

#include <sennit/cuda/model.cuh>
#include <sennit/train.hpp>

#include "model/operator_examples.hpp"

namespace {

using namespace sennit;
using detail::Operator;

std::string describe(const detail::Choices& choices) {
  std::string list;
  for (const std::int64_t value : choices.integers)
    list.append(" / ").append(std::to_string(value));
  for (const char* text : choices.texts) list.append(" / ").append(text);
  return list.substr(3);
}

std::string describe_attributes(const Operator& schema) {
  std::string list;
  for (const auto& [name, choices] : schema.attributes) {
    if (std::string_view{name}.starts_with("sennit.")) continue;
    list.append(list.empty() ? "" : ", ").append(name);
    if (choices != nullptr) list.append(" (").append(describe(*choices)).append(")");
  }
  return list;
}

std::string describe_types(const Operator& schema) {
  std::vector<DataType> left;
  for (const DataType type : detail::data_types) {
    if (schema.rule == nullptr || test::example_output(schema.name, type)) left.push_back(type);
  }
  if (left.empty()) throw Error{std::string{schema.name} + " needs an example that runs."};
  if (left.size() == detail::data_types.size()) return "all";
  std::string list;
  const auto take = [&](std::string_view name, const std::vector<DataType>& group) {
    const auto in_group = [&](DataType type) { return std::ranges::count(group, type) > 0; };
    if (std::ranges::count_if(left, in_group) < std::ssize(group)) return;
    std::erase_if(left, in_group);
    list.append(list.empty() ? "" : ", ").append(name);
  };
  using enum DataType;
  take("floats", {float16, bfloat16, float32, float64});
  take("narrow floats", {float16, bfloat16, float32});
  take("integers", {int8, int16, int32, int64, uint8, uint16, uint32, uint64});
  take("signed", {int8, int16, int32, int64});
  take("unsigned", {uint8, uint16, uint32, uint64});
  for (const DataType type : detail::data_types) take(to_string(type), {type});
  return list;
}

/// Returns whether a trainer can take a step on a parameter that lies before the operator.
bool has_gradient(const Operator& schema) try {
  const std::optional<Tensor> target = test::example_output(schema.name, DataType::float32);
  // The example of `BitCast` keeps its type, and so does nothing.
  if (!target || schema.name == "BitCast") return false;
  Context context;
  Trainer trainer{context, test::example_of(schema.name, DataType::float32, true).graph,
                  MeanSquaredError{}, Sgd{}};
  trainer.step({*target});
  return true;
} catch (const Error&) {
  return false;
}

/// Returns "yes" if no step of the example computes on the CPU, and "part" if only some do.
std::string describe_gpu(const Operator& schema) try {
  const test::ExampleGraph example = test::example_of(schema.name, DataType::float32);
  cuda::Context gpu;
  Context cpu;
  bool uses_cpu = example.inputs.empty();
  bool uses_gpu = false;
  for (const StepProfile& step :
       cuda::Model{example.graph}.profile(gpu, cpu, example.inputs).steps) {
    if (step.kernel != "copy" && step.kernel != "transfer")
      (step.device == Device::cpu ? uses_cpu : uses_gpu) = true;
  }
  if (uses_gpu) return uses_cpu ? "part" : "yes";
  // With no step, it moves values, or else the planner has computed its result on the CPU.
  return !uses_cpu && has_gradient(schema) ? "yes" : "";
} catch (const Error&) {
  return "";
}

constexpr const char* introduction = R"(# Operators

Look up an operator here to see whether Sennit can run it, train through it, and run it on a GPU. The names and meanings
are those of ONNX's opset 29. Operator names that start with `sennit.` are reserved: they may change, and a file that
uses one is refused.

- **Types** are those of the operator's data, not of its indices. *Narrow floats* are float16, bfloat16 and float32, and
  *floats* are those and float64. *Integers* have 8 to 64 bits, and may be *signed* or *unsigned*.
- **Gradient** says whether a `Trainer` can pass a gradient back to the operator's first input, in float32.
- **GPU** says whether `cuda::Model` has float32 kernels for all of the operator ("yes") or for a part of it ("part").
  [The rest](executors.md#on-a-gpu) runs on the CPU.
- **Attributes** are those that a node may have. Where values follow in brackets, only those values are allowed. A node
  with any other attribute or value is refused.

The program `operators_page` writes this page. It reads the library's own table of operators, and tries a small node of
each.

| Operator | Types | Gradient | GPU | Attributes | Limits |
|---|---|---|---|---|---|
)";

}  // namespace

int main() try {
  std::cout << introduction;
  for (const Operator* schema : test::public_operators()) {
    std::cout << "| " << schema->name << " | " << describe_types(*schema) << " | "
              << (has_gradient(*schema) ? "yes" : "") << " | " << describe_gpu(*schema) << " | "
              << describe_attributes(*schema) << " | " << schema->note << " |\n";
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
