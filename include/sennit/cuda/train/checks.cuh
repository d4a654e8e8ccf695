#pragma once

// The checks of labels, indices, lengths and targets, for inputs that the host never sees. A kernel
// cannot throw, so it passes a harmless value on in place of a bad one, and leaves a note that
// stops the step's update.

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <sennit/cuda/train/losses.cuh>
#include <sennit/cuda/train/masks.cuh>
#include <sennit/train/input_checks.hpp>

namespace sennit::detail::gpu {

/// What the values of one tensor must be.
struct Requirement {
  enum class Kind { integer, probability, ctc_target };

  Kind kind;
  const char* what;  ///< A string literal, which only the host reads.
  int64_t least;
  int64_t most;
  int rank;
  int extents[max_rank];
};

/// What a check found in one part of its tensor.
struct Finding {
  static constexpr int none = INT32_MAX;

  int index;        ///< The index of the first bad value, or `none`.
  int masked;       ///< How many labels are -1.
  int64_t integer;  ///< The bad value if it is an integer; `real` holds it otherwise.
  float real;
};

/// The first bad value of a step.
struct BadValue {
  bool is_found;
  Requirement requirement;
  Finding finding;

  [[nodiscard]] std::string message() const {
    const auto& [kind, what, least, most, rank, extents] = requirement;
    if (kind == Requirement::Kind::ctc_target) {
      return "the target of sequence " + std::to_string(finding.index) +
             " has a label after a -1, holds the blank, or needs more frames than its input has.";
    }
    return out_of_range(what, Shape(extents, extents + rank), finding.index,
                        kind == Requirement::Kind::integer ? std::to_string(finding.integer)
                                                           : std::to_string(finding.real),
                        least, most);
  }
};

/// Returns the minimum of a warp's values, in every lane.
SENNIT_DEVICE int warp_least(int value, int lane) {
  for (int distance = 1; distance < warp_lanes; distance *= 2) {
    const int other = shuffle(value, lane ^ distance);
    value = other < value ? other : value;
  }
  return value;
}

/// One warp checks one part of a tensor, and copies its integers as int32.
struct CheckValues {
  static constexpr int part_values = 512;

  AnyValues from;
  int64_t count;
  int64_t least;
  int64_t most;
  std::int32_t* to;  ///< Where the integers are copied; null for probabilities.
  Finding* findings;

  SENNIT_DEVICE void operator()(int64_t part, int lane) const {
    int first = Finding::none;
    int masked = 0;
    for (int64_t i = part * part_values + lane; i < (part + 1) * part_values && i < count;
         i += warp_lanes) {
      bool is_good = false;
      if (to == nullptr) {
        const auto value = from.get<float>(i);
        is_good = value >= 0 && value <= 1;
      } else {
        const auto value = from.get<int64_t>(i);
        is_good = value >= least && value <= most;
        to[i] = static_cast<std::int32_t>(is_good ? value : least);
        masked += value == -1 ? 1 : 0;
      }
      if (!is_good && first == Finding::none) first = static_cast<int>(i);
    }
    Finding finding{warp_least(first, lane), warp_sum(masked, lane), 0, 0};
    if (lane != 0) return;
    if (finding.index != Finding::none && to != nullptr)
      finding.integer = from.get<int64_t>(finding.index);
    if (finding.index != Finding::none && to == nullptr)
      finding.real = from.get<float>(finding.index);
    findings[part] = finding;
  }
};

/// Writes the number of labels that are not masked, or 1 if there are none.
struct CountLabels {
  const Finding* findings;
  int64_t parts;
  int64_t labels;
  float* count;

  SENNIT_DEVICE void operator()(int64_t /*warp*/, int lane) const {
    int masked = 0;
    for (int64_t part = lane; part < parts; part += warp_lanes) masked += findings[part].masked;
    const int64_t left = labels - warp_sum(masked, lane);
    if (lane == 0) *count = static_cast<float>(left > 0 ? left : 1);
  }
};

/// Applies the rules of `check_ctc_target` to one sequence. A bad target is emptied.
struct CheckCtcTarget {
  std::int32_t* all_labels;
  const std::int32_t* lengths;
  int64_t longest;
  int64_t blank;
  Finding* findings;

  SENNIT_DEVICE void operator()(int64_t sequence) const {
    std::int32_t* labels = all_labels + sequence * longest;
    int64_t needed = 0;
    bool is_bad = false;
    for (int64_t i = 0; i < longest; ++i) {
      if (labels[i] == -1) continue;
      is_bad = is_bad || labels[i] == blank || (i > 0 && labels[i - 1] == -1);
      needed += i > 0 && labels[i] == labels[i - 1] ? 2 : 1;
    }
    is_bad = is_bad || needed > lengths[sequence];
    if (is_bad) labels[0] = -1;
    findings[sequence] = {is_bad ? static_cast<int>(sequence) : Finding::none, 0, 0, 0};
  }
};

/// Notes a tensor's first bad value, unless there is a note already.
struct NoteBadValue {
  Requirement requirement;
  const Finding* findings;
  int64_t parts;
  BadValue* note;

  SENNIT_DEVICE void operator()(int64_t /*warp*/, int lane) const {
    int first = Finding::none;
    for (int64_t part = lane; part < parts && first == Finding::none; part += warp_lanes) {
      if (findings[part].index != Finding::none) first = static_cast<int>(part);
    }
    first = warp_least(first, lane);
    if (lane == 0 && first != Finding::none && !note->is_found)
      *note = {true, requirement, findings[first]};
  }
};

/// Runs one of the `InputChecks`, or the check of a recurrent layer's lengths.
class CheckOperation final : public DeviceOperation {
 public:
  /// The names of the checking operators that this class runs.
  static constexpr std::array<std::string_view, 5> names{"indices", "labels", "ctc",
                                                         "probabilities", "lengths"};

  CheckOperation(const KernelSite& site, std::string_view name)
      : name_(name), inputs_(site.inputs.begin(), site.inputs.end()) {
    using enum Requirement::Kind;
    const auto limit = [&](std::size_t i) {
      return site.values(inputs_.size() - 1).values<int64_t>()[i];
    };
    if (name == "probabilities") add(probability, "target", inputs_[0], 0, 1);
    if (name == "indices") add(integer, "index", inputs_[0], -limit(0), limit(0) - 1);
    if (name == "lengths") add(integer, "length", inputs_[0], 0, limit(0));
    if (name == "labels" || name == "ctc") add(integer, "label", inputs_[0], -1, limit(0) - 1);
    if (name == "ctc") {
      add(integer, "length", inputs_[1], 0, limit(1));
      add(ctc_target, "target", inputs_[1], 0, 0);
      blank_ = limit(2);
    }
  }

  /// Whether a run reads `input`. The last input holds the limits, which the constructor has
  /// already read.
  [[nodiscard]] bool reads(std::size_t input) const override {
    return input == 0 || input + 1 < inputs_.size();
  }

  void enqueue(cuda::Context& context, const Operands& operands) const override {
    cudaStream_t stream = context.stream();
    const std::size_t outputs = inputs_.size();
    for (std::size_t i = 0; i < checks_.size(); ++i) {
      const auto& [requirement, parts, memory] = checks_[i];
      auto* findings = memory.data<Finding>();
      if (requirement.kind == Requirement::Kind::ctc_target) {
        for_each(stream, parts,
                 CheckCtcTarget{operands.at<std::int32_t>(outputs),
                                operands.at<std::int32_t>(outputs + 1), inputs_[0].shape[1], blank_,
                                findings});
        continue;
      }
      const bool copies = requirement.kind == Requirement::Kind::integer;
      const int64_t count = size_of(inputs_[i].shape);
      for_each_warp(stream, parts,
                    CheckValues{{inputs_[i].type, operands.addresses[i]},
                                count,
                                requirement.least,
                                requirement.most,
                                copies ? operands.at<std::int32_t>(outputs + i) : nullptr,
                                findings});
      if (!copies) clear(stream, operands.at(outputs), 1);
      if (name_ == "labels")
        for_each_warp(stream, 1, CountLabels{findings, parts, count, operands.at(outputs + 1)});
    }
  }

  void note_bad_value(cudaStream_t stream, BadValue* note) const override {
    for (const auto& [requirement, parts, memory] : checks_)
      for_each_warp(stream, 1, NoteBadValue{requirement, memory.data<Finding>(), parts, note});
  }

 private:
  struct Check {
    Requirement requirement;
    int64_t parts;
    /// The check's results. A trainer never runs a plan twice at once, so the operation may own
    /// them.
    Memory findings;
  };

  void add(Requirement::Kind kind, const char* what, const Strided& tensor, int64_t least,
           int64_t most) {
    Requirement requirement{kind, what, least, most, to_int(std::ssize(tensor.shape)), {}};
    std::ranges::transform(tensor.shape, requirement.extents, [](int64_t n) { return to_int(n); });
    const int64_t count = size_of(tensor.shape);
    const int64_t parts =
        kind == Requirement::Kind::ctc_target ? count : ceil_div(count, CheckValues::part_values);
    checks_.push_back({requirement, parts, {parts * int64_t{sizeof(Finding)}, "a trainer"}});
  }

  std::string name_;
  std::vector<Strided> inputs_;
  std::vector<Check> checks_;
  int64_t blank_ = 0;
};

}  // namespace sennit::detail::gpu
