#pragma once

// An `UpdateCodec` at work on a trainer's flat buffer: the trained weights, and then the running
// statistics.

#include <algorithm>
#include <deque>
#include <functional>
#include <map>
#include <numeric>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <sennit/distributed/protocol.hpp>
#include <sennit/distributed/update_codecs.hpp>

namespace sennit::detail {

/// A trained parameter, and its place in a flat buffer.
struct FlatTensor {
  UpdateTensor tensor;
  std::size_t offset;
  std::size_t size;
};

inline std::vector<FlatTensor> trained_tensors(const TrainingSession& session) {
  const ParameterTable& table = session.state.table;
  std::vector<FlatTensor> all;
  for (const Parameter& one : std::span{table.list}.first(table.count(Parameter::Role::trained)))
    all.push_back({{one.name, one.shape}, to_size(one.offset), to_size(one.size())});
  return all;
}

class FlatCodec {
 public:
  const std::size_t trained;
  const std::size_t changing;

  FlatCodec(AnyUpdateCodec codec, const TrainingSession& session)
      : trained(to_size(session.state.trained)),
        changing(to_size(session.state.changing)),
        codec_(std::move(codec)),
        tensors_(trained_tensors(session)) {}

  [[nodiscard]] bool is_lossy() const { return static_cast<bool>(codec_.encode_); }
  [[nodiscard]] Fact fact() const { return {"the update codec", codec_.name_}; }

  /// Values that are not finite stay as they are, for the server to reject.
  [[nodiscard]] CodedValues encode(std::vector<float> values) const {
    if (!is_lossy() || !all_finite(values)) return {std::move(values), {}};
    CodedValues coded{{values.begin() + static_cast<std::ptrdiff_t>(trained), values.end()}, {}};
    for (const auto& [tensor, offset, size] : tensors_)
      coded.tensors.push_back(codec_.encode_(tensor, std::span{values}.subspan(offset, size)));
    return coded;
  }

  /// `from` is the sender's rank, for the error.
  [[nodiscard]] std::vector<float> decode(CodedValues coded, int from) const {
    if (coded.tensors.empty()) {
      require_intact(from, coded.floats.size() == changing);
      return std::move(coded.floats);
    }
    require_intact(from, is_lossy() && coded.tensors.size() == tensors_.size() &&
                             coded.floats.size() == changing - trained);
    std::vector<float> values(trained);
    values.insert(values.end(), coded.floats.begin(), coded.floats.end());
    for (std::size_t i = 0; i < tensors_.size(); ++i) {
      const auto& [tensor, offset, size] = tensors_[i];
      codec_.decode_(tensor, coded.tensors[i], std::span{values}.subspan(offset, size));
    }
    return values;
  }

 private:
  AnyUpdateCodec codec_;
  std::vector<FlatTensor> tensors_;
};

/// What a worker's codec has left out of its sums so far, which goes into its next one.
class ErrorFeedback {
 public:
  /// It covers the trained weights, for a sum of weight 1, since rounds differ in their weights.
  /// Empty stands for zeros.
  std::vector<float> residual;

  /// Gradients are fed back whole. Of a change of the weights only a part is, in each round: the
  /// next steps start from weights that lack it, and make much of it again. All those copies
  /// together stay below twice the change, beyond which the weights would swing ever further.
  static constexpr float share_of_changes = 0.4F;

  /// Encodes the worker's `sum` for `round`, and keeps the share `kept` of what is left out.
  CodedValues encode(const FlatCodec& codec, int64_t round, Sum sum, float kept) {
    const auto weight = static_cast<float>(sum.weight());
    if (!codec.is_lossy() || !(weight > 0)) return codec.encode(std::move(sum.values));
    residual.resize(codec.trained);
    blend(std::span{sum.values}.first(codec.trained), 1, residual, weight);
    CodedValues coded = codec.encode(sum.values);
    std::vector<float> change = std::move(sum.values);
    change.resize(codec.trained);
    blend(change, 1, codec.decode(coded, server_rank), -1);
    blend(change, kept / weight, residual, -1);
    if (!all_finite(change)) return coded;
    blend(residual, 1, change, 1);
    changes_[round] = std::move(change);
    if (changes_.size() > most_rounds_at_once) changes_.erase(changes_.begin());
    return coded;
  }

  /// Takes back what the sum of a cancelled round did to the residual. Its data is dealt again, and
  /// what it carried of the older residual has not arrived.
  void cancel(int64_t round) {
    if (const auto node = changes_.extract(round)) blend(residual, 1, node.mapped(), -1);
  }

  void reset(std::vector<float> values) {
    residual = std::move(values);
    changes_.clear();
  }

 private:
  std::map<int64_t, std::vector<float>> changes_;  ///< What each round added to `residual`.
};

/// The weights as the workers know them. Under a codec the server sends only their coded changes,
/// so that they follow its own a little behind. Each change makes a new version.
struct PublishedWeights {
  std::vector<float> values{};
  int64_t version = -1;

  void add(const FlatCodec& codec, const CodedValues& change, int from) {
    const std::vector<float> decoded = codec.decode(change, from);
    blend(std::span{values}.first(codec.trained), 1, decoded, 1);
    std::ranges::copy(std::span{decoded}.subspan(codec.trained),
                      std::span{values}.subspan(codec.trained).begin());
    ++version;
  }

  /// Takes over what is new in a pull, and returns whether anything was.
  bool follow(const FlatCodec& codec, const Pull& pull, int from) {
    if (pull.version <= version) return false;
    if (pull.changes.empty()) {
      require_intact(from, pull.whole.size() == codec.changing);
      values = pull.whole;
      version = pull.version;
      return true;
    }
    require_intact(from, version >= 0 && pull.version - version <= std::ssize(pull.changes));
    for (const CodedValues& change : std::span{pull.changes}.last(to_size(pull.version - version)))
      add(codec, change, from);
    return true;
  }
};

/// The server's side of `PublishedWeights`.
class WeightPublisher {
 public:
  /// Publishes `weights`, and returns the pull for workers that all have the version `known` or a
  /// later one. It has the changes since then, unless the whole weights are shorter.
  Pull publish(const FlatCodec& codec, std::vector<float> weights, int64_t known) {
    if (!codec.is_lossy()) return {++published_.version, std::move(weights)};
    if (published_.values.empty()) {
      published_.values = weights;
      return {++published_.version, std::move(weights)};
    }
    // Workers that started far from the server's weights would repeat what it already has. So a
    // coarse codec is applied several times, until little of the gap is left.
    double first_gap = 0;
    for (int pass = 0; pass < most_passes; ++pass) {
      std::vector<float> change = weights;
      const std::span trained = std::span{change}.first(codec.trained);
      blend(trained, 1, published_.values, -1);
      const double gap = std::transform_reduce(trained.begin(), trained.end(), 0.0, std::plus{},
                                               [](double value) { return value * value; });
      if (pass == 0) first_gap = gap;
      if (pass > 0 && gap <= first_gap / 10) break;
      log_.push_back(codec.encode(std::move(change)));
      published_.add(codec, log_.back(), server_rank);
      logged_bytes_ += log_.back().bytes();
    }
    for (; logged_bytes_ > codec.changing * sizeof(float); log_.pop_front())
      logged_bytes_ -= log_.front().bytes();
    const int64_t missing = published_.version - known;
    if (missing > std::ssize(log_)) return {published_.version, published_.values};
    return {published_.version, {}, {log_.end() - missing, log_.end()}};
  }

 private:
  static constexpr int most_passes = 16;

  PublishedWeights published_;
  std::deque<CodedValues> log_;  ///< The latest changes.
  std::size_t logged_bytes_ = 0;
};

}  // namespace sennit::detail
