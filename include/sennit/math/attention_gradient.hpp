#pragma once

// The backward pass of attention. It computes the weights again, for a band of queries at a time,
// so that its memory is linear in the length too.

#include <algorithm>
#include <cstdint>

#include <sennit/core/carver.hpp>
#include <sennit/core/job.hpp>
#include <sennit/gemm/cost.hpp>
#include <sennit/gemm/general_product.hpp>
#include <sennit/math/attention_problem.hpp>

namespace sennit::detail {

/// The gradient of attention's output, and where those of its operands go.
struct AttentionGradientTensors {
  HeadTensor<const float> output{};
  HeadTensor<float> query{};
  HeadTensor<float> key{};
  HeadTensor<float> value{};
  HeadTensor<float> bias{};  ///< Null, or a row for each query of each head.
};

/// With the weights P and the gradient dS of the products Q K^T, this computes dV = P^T dO,
/// dQ = dS K and dK = dS^T Q. The problem's output is not read, and it must have no cap and no
/// sinks. A tile is one key head, so no two add to the same gradient.
class AttentionGradientJob final : public Job {
 public:
  AttentionGradientJob(const AttentionTables& tables, const AttentionProblem& problem,
                       const AttentionGradientTensors& gradients)
      : tables_(tables),
        problem_(problem),
        gradients_(gradients),
        score_step_(spread_step(problem.keys)) {}

  [[nodiscard]] int64_t tiles(int64_t /*phase*/) const override {
    return problem_.batch * problem_.key_heads;
  }

  /// The workspace never shrinks as the lengths grow.
  [[nodiscard]] Workspace workspace() const override {
    Carver counter;
    static_cast<void>(carve(counter));
    return {.worker_bytes = counter.bytes()};
  }

  [[nodiscard]] double cost() const override {
    const AttentionProblem& p = problem_;
    if (tiles(0) == 1) return 0;
    return real(tiles(0) * p.group * p.queries) * real(p.keys) *
           real(3 * p.width + 2 * p.value_width + 40) / real(tables_.uniform->lanes);
  }

  void run(int64_t /*phase*/, int64_t tile, Worker& worker) const override {
    const AttentionProblem& p = problem_;
    Carver memory{worker.scratch};
    const Scratch scratch = carve(memory);
    const int64_t item = tile / p.key_heads;
    const int64_t key_head = tile % p.key_heads;
    for (int64_t key = 0; key < p.keys; ++key) {
      std::fill_n(gradients_.key.at(item, key_head, key), p.width, 0.0F);
      std::fill_n(gradients_.value.at(item, key_head, key), p.value_width, 0.0F);
    }
    const int64_t bands = ceil_div(p.queries, band_rows);
    for (int64_t head = key_head * p.group; head < (key_head + 1) * p.group; ++head) {
      for (int64_t band = 0; band < bands; ++band)
        add_band({item, head, key_head, share(p.queries, bands, band)}, scratch);
    }
  }

 private:
  static constexpr int64_t band_rows = 96;

  struct Band {
    int64_t item;
    int64_t head;
    int64_t key_head;
    Range queries;
  };

  struct Scratch {
    RunningSoftmax state;
    float* weights;
    float* gradients;
    std::byte* products;
  };

  [[nodiscard]] Scratch carve(Carver& memory) const {
    const int64_t rows = std::min(problem_.queries, band_rows);
    return {{memory.take<QueryRow>(rows), memory.take(rows * tables_.uniform->lanes), nullptr},
            memory.take(rows * score_step_),
            memory.take(rows * score_step_),
            memory.take<std::byte>(GeneralProductJob::most_worker_bytes(*tables_.uniform))};
  }

  void multiply(const GeneralProduct& product, const Scratch& scratch) const {
    const GeneralProductJob job{*tables_.uniform, product, 1};
    Worker worker{.scratch = scratch.products};
    for (int64_t tile = 0; tile < job.tiles(0); ++tile) job.run(0, tile, worker);
  }

  /// Prepares the band's rows, and returns the keys that their bounds let any of them see.
  [[nodiscard]] Range start(const Band& band, const Scratch& scratch) const {
    const AttentionProblem& p = problem_;
    Range keys{p.keys - 1, 1};
    for (int64_t r = 0; r < band.queries.size(); ++r) {
      const int64_t token = band.queries.begin + r;
      const QueryRow row = p.query_row(band.item, band.head, token);
      scratch.state.queries[r] = row;
      keys = {std::min(keys.begin, row.bounds.begin), std::max(keys.end, row.bounds.end)};
    }
    return {keys.begin, std::max(keys.end, keys.begin + 1)};
  }

  /// Turns the band's scores into weights, and the weights' gradients into dS.
  void differentiate_softmax(const Band& band, Range keys, const Scratch& scratch) const {
    const int64_t rows = band.queries.size();
    tables_.rows->weigh(
        {scratch.weights, score_step_, rows, keys, scratch.state, 0, true, problem_.scale, 0, 1});
    for (int64_t r = 0; r < rows; ++r) {
      float* bias = nullptr;
      if (gradients_.bias.data != nullptr) {
        bias = gradients_.bias.at(band.item, band.head, band.queries.begin + r);
        std::fill(bias, bias + keys.begin, 0.0F);
        std::fill(bias + keys.end, bias + problem_.keys, 0.0F);
        bias += keys.begin;
      }
      const QueryRow& row = scratch.state.queries[r];
      const bool clears = problem_.undefined_rows == UndefinedRows::zero_if_masked
                              ? row.top <= hidden_logit
                              : problem_.undefined_rows == UndefinedRows::have_zero_weights;
      tables_.rows->differentiate_row({scratch.weights + r * score_step_,
                                       scratch.state.totals + r * tables_.uniform->lanes,
                                       scratch.gradients + r * score_step_, bias,
                                       row.kept != nullptr ? row.kept + keys.begin : nullptr,
                                       keys.size(), problem_.scale, clears});
    }
  }

  void add_band(const Band& band, const Scratch& scratch) const {
    const AttentionProblem& p = problem_;
    const Range keys = start(band, scratch);
    const int64_t rows = band.queries.size();
    const int64_t count = keys.size();
    const auto of_queries = [&]<class T>(const HeadTensor<T>& tensor) {
      return Matrices<T>{tensor.at(band.item, band.head, band.queries.begin), 0, tensor.token_step};
    };
    const auto of_keys = [&]<class T>(const HeadTensor<T>& tensor) {
      return Matrices<T>{tensor.at(band.item, band.key_head, keys.begin), 0, tensor.token_step};
    };
    const auto read = [](const Matrices<float>& m) {
      return Matrices<const float>{m.data, 0, m.row_step};
    };
    const auto turned = [](const Matrices<const float>& m) {
      return Matrices<const float>{m.data, 0, 1, m.row_step};
    };
    const Matrices<float> weights{scratch.weights, 0, score_step_};
    const Matrices<float> scores{scratch.gradients, 0, score_step_};
    const Matrices<const float> d_output = of_queries(gradients_.output);
    const Matrices<float> d_key = of_keys(gradients_.key);
    const Matrices<float> d_value = of_keys(gradients_.value);
    multiply({1, rows, p.width, count, of_queries(p.query), turned(of_keys(p.key)), weights},
             scratch);
    multiply({1, rows, p.value_width, count, d_output, turned(of_keys(p.value)), scores}, scratch);
    differentiate_softmax(band, keys, scratch);
    multiply(
        {1, count, rows, p.value_width, turned(read(weights)), d_output, d_value, read(d_value)},
        scratch);
    multiply({1, rows, count, p.width, read(scores), of_keys(p.key), of_queries(gradients_.query)},
             scratch);
    multiply(
        {1, count, rows, p.width, turned(read(scores)), of_queries(p.query), d_key, read(d_key)},
        scratch);
  }

  AttentionTables tables_;
  AttentionProblem problem_;
  AttentionGradientTensors gradients_;
  int64_t score_step_;
};

}  // namespace sennit::detail
