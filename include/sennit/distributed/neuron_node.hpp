#pragma once

// The inside of a `NeuronParallel`: one rank, in any of its three roles (cluster node, server or
// client).

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <sennit/core/hash.hpp>
#include <sennit/distributed/neuron_steps.hpp>
#include <sennit/rnn/run_checks.hpp>
#include <sennit/train/session.hpp>

namespace sennit {

enum class NeuronForm {
  cluster,  ///< Every rank has some units, with their rows of the weights.
  /// Rank 0 has all rows and does the products, on either device. The others have the units.
  server,
};

struct NeuronOptions {
  NeuronForm form = NeuronForm::cluster;
  /// Whether `backward` computes the input's gradient, which costs a sum over the ranks.
  bool input_gradient = false;
  /// The highest instruction set to use. The ranks' instruction sets may differ.
  std::optional<Isa> isa{};
};

namespace detail {

class NeuronNode {
 public:
  const RecurrentShape shape;
  const OptimiserFacts optimiser;
  UpdateStep progress{optimiser.learning_rate, 0};
  /// The hash of the last checkpoint that was loaded. All ranks must have the same.
  std::uint64_t checkpoint_hash = 0;

 private:
  Peers& peers_;
  std::unique_ptr<TrainingDevice> device_;
  CellDefinition cell_;
  NeuronOptions options_;
  int64_t lanes_;
  std::vector<UnitShare> shares_ = meet();
  const UnitShare* own_ = is_server() ? nullptr : &shares_[to_size(peers_.rank() - first_rank())];

 public:
  const NeuronWeights weights{*device_, shape, held_shares(), own_, optimiser.states};

  NeuronNode(Peers& peers, std::unique_ptr<TrainingDevice> device, CellDefinition cell,
             const RecurrentShape& layer, OptimiserFacts facts, const NeuronOptions& options,
             int64_t lanes)
      : shape(layer),
        optimiser(std::move(facts)),
        peers_(peers),
        device_(std::move(device)),
        cell_(std::move(cell)),
        options_(options),
        lanes_(lanes),
        products_(*device_, weights, own_ != nullptr ? own_->geometry.columns : weights.rows,
                  own_ != nullptr ? own_->geometry.deltas_step : spread_step(weights.rows)) {
    if (own_ != nullptr) cells_.emplace(cell_, choose_isa(options.isa), own_->geometry, schedule_);
  }

  [[nodiscard]] Range units() const { return own_ != nullptr ? own_->units : Range{}; }

  RecurrentReport forward(const Sequences& sequences, const Frames<const float>& input,
                          const Frames<float>& output) {
    require_valid(name, sequences);
    const auto x = checked_view({name, "input"}, input, sequences, shape.inputs);
    const auto y = checked_view({name, "output"}, output, sequences, units().size());
    if (cells_) require_disjoint(name, "input", x, "output", y);
    plan(sequences, grid_of(x));
    products_.begin_forward(schedule_, grid_of(x));
    if (cells_) cells_->begin_forward(weights.weights() + weights.units_at, grid_of(y));
    in_role(0, [](const auto& role) { role.forward(); });
    has_forward_ = true;
    return schedule_.report();
  }

  void backward(const Frames<const float>& output_gradient, const Frames<float>& input_gradient) {
    if (!has_forward_) fail({"backward needs a forward pass with the present weights."});
    const Sequences extent{schedule_.frames(), schedule_.batch()};
    const auto dy =
        checked_view({name, "output_gradient"}, output_gradient, extent, units().size());
    const auto dx = checked_view(
        {name, options_.input_gradient ? "input_gradient" : "input_gradient, whose option is off,"},
        input_gradient, extent, options_.input_gradient ? shape.inputs : 0);
    norm_.reset();
    products_.begin_backward(extent.batch);
    if (cells_) cells_->begin_backward(grid_of(dy));
    in_role(1, [](const auto& role) { role.backward(); });
    products_.take_weight_gradients();
    if (cells_)
      cells_->sum_unit_gradients(products_.deltas.host({0, schedule_.rows()}),
                                 weights.gradients() + weights.units_at);
    if (options_.input_gradient) scatter(products_.input_gradients(), grid_of(dx));
    double squares = 0;
    for (const auto& part : peers_.gather(std::vector{
             weights.count > 0 ? device_->sum_of_squares(weights.gradients(), weights.count) : 0}))
      squares += part.at(0);
    norm_ = static_cast<float>(std::sqrt(squares));
  }

  [[nodiscard]] float gradient_norm() const {
    if (!norm_) fail({"there is no gradient; call backward first."});
    return *norm_;
  }

  bool update(float factor) {
    const bool is_sound = is_finite(gradient_norm() * factor);
    const std::vector own{is_sound ? factor : 0, is_sound ? progress.learning_rate : -1};
    if (std::ranges::count(peers_.gather(own), own) != peers_.size())
      fail({name, ": the ranks differ in their factors or their learning rates."});
    norm_.reset();
    if (!is_sound || !is_finite_on_all_ranks(factor)) {
      if (++skipped_in_a_row_ < TrainingProgress::max_skipped_in_a_row) return false;
      fail({name, ": ", skipped_in_a_row_,
            " updates in a row were not finite. Check the data for NaN and infinities, or go back "
            "to a checkpoint with a lower learning rate."});
    }
    if (weights.count > 0) device_->update(next_update(factor));
    skipped_in_a_row_ = 0;
    ++progress.count;
    forget();
    return true;
  }

  /// Returns a hash that tells this cell from one with other equations or constants. Checkpoints
  /// hold it. The gate's threshold is left out: it is calibrated on the data, and may round
  /// otherwise on another CPU.
  [[nodiscard]] std::string cell_hash() const {
    Digest digest;
    digest.add(cell_.traits.fingerprint);
    for (const float constant : cell_.constants) digest.add(std::bit_cast<std::uint32_t>(constant));
    if (cell_.traits.segmented) digest.add(to_size(cell_.gate.max_duration));
    return hex_digits(digest.value);
  }

  /// Discards the last forward pass and gradient. Call it when the weights have changed.
  void forget() {
    has_forward_ = false;
    norm_.reset();
  }

  /// Collects all ranks' parts of `buffer` in `all`, on every rank. `all` must hold zeros, since
  /// the parts are summed.
  void gather(const float* buffer, std::span<float> all) const {
    weights.give(buffer, all);
    peers_.sum(all);
  }

 private:
  static constexpr const char* name = "NeuronParallel";

  [[nodiscard]] int first_rank() const { return options_.form == NeuronForm::server ? 1 : 0; }
  [[nodiscard]] bool is_server() const { return peers_.rank() < first_rank(); }

  [[nodiscard]] FlatUpdate next_update(float factor) const {
    return {{progress.learning_rate, progress.count + 1},
            factor,
            weights.count,
            weights.weights(),
            weights.gradients(),
            weights.state(0)};
  }

  /// Whether the next update would store only finite values. It changes nothing.
  [[nodiscard]] bool is_finite_on_all_ranks(float factor) const {
    FlatUpdate trial = next_update(factor);
    trial.is_trial = true;
    const std::vector own{weights.count == 0 || device_->update(trial) ? 1 : 0};
    return std::ranges::count(peers_.gather(own), std::vector{1}) == peers_.size();
  }

  /// Checks that all ranks have the same layer, and returns the share of each rank that has units,
  /// laid out for that rank's vector width.
  [[nodiscard]] std::vector<UnitShare> meet() const {
    const int nodes = peers_.size() - first_rank();
    if (shape.layers != 1 || shape.direction != Direction::forward || shape.projection != 0)
      fail({"the layer must be a single one, forward, and with no projection."});
    if (nodes < 1 || nodes > shape.hidden)
      fail({nodes, " ranks are to share ", shape.hidden,
            " units, but each needs one, and so does a server need a client."});
    if (!is_server() && !device_->is_host())
      fail({"rank ", peers_.rank(), " has units, so its context must be the CPU's."});
    Hash hash{cell_.traits.fingerprint};
    hash.add_bytes(std::span{cell_.constants})
        .add(std::bit_cast<std::uint32_t>(cell_.gate.threshold))
        .add(optimiser.name);
    for (const auto& [key, value] : optimiser.settings)
      hash.add(std::bit_cast<std::uint32_t>(value));
    const std::vector<int64_t> facts{lanes_,
                                     shape.inputs,
                                     shape.hidden,
                                     first_rank(),
                                     options_.input_gradient ? 1 : 0,
                                     cell_.gate.max_duration,
                                     static_cast<int64_t>(hash.value)};
    const auto all = peers_.gather(facts);
    std::vector<UnitShare> shares;
    for (int rank = 0; rank < peers_.size(); ++rank) {
      const std::vector<int64_t>& theirs = all[to_size(rank)];
      if (theirs.size() != facts.size() || theirs[0] < 1 || theirs[0] > 64 ||
          !std::equal(facts.begin() + 1, facts.end(), theirs.begin() + 1))
        fail({"the ranks ", peers_.rank(), " and ", rank,
              " differ in their shapes, cells, optimisers or options."});
      if (rank < first_rank()) continue;
      const Range units = share(shape.hidden, nodes, rank - first_rank());
      const bool follows = first_rank() == 1 && !shares.empty();
      shares.push_back({rank,
                        units,
                        {cell_.traits, {shape.inputs, units.size()}, theirs[0]},
                        follows ? shares.back().first_row + shares.back().geometry.columns : 0});
    }
    return shares;
  }

  [[nodiscard]] std::vector<UnitShare> held_shares() const {
    if (is_server()) return shares_;
    return first_rank() == 0 ? std::vector{*own_} : std::vector<UnitShare>{};
  }

  /// Schedules the batch's steps. Each rank does so by itself, so the ranks then compare a hash,
  /// `tag_`, which shows whether they have made the same schedule from the same input.
  void plan(const Sequences& sequences, const FrameGrid<const float>& input) {
    has_forward_ = false;
    Carver counter;
    static_cast<void>(Schedule{counter, sequences.steps, sequences.batch, cell_.traits.segmented});
    memory_.resize(std::max(memory_.size(), to_size(counter.bytes())));
    Carver memory{memory_.data()};
    schedule_ = {memory, sequences.steps, sequences.batch, cell_.traits.segmented};
    schedule_.set_lengths(sequences.lengths);
    if (cell_.traits.segmented) schedule_.cut(cell_.gate, input, shape.inputs, nullptr, 0);
    schedule_.rank();
    Hash hash{std::bit_cast<std::uint32_t>(progress.learning_rate)};
    for (int64_t step = 0; step < schedule_.steps(); ++step) {
      for (int64_t rank = 0; rank < schedule_.active(step); ++rank) {
        const Segment segment = schedule_.segment(step, rank, false);
        const float* frame = input.at(segment.anchor, segment.sequence);
        std::uint64_t sum = to_size(segment.frames);
        for (int64_t i = 0; i < shape.inputs; ++i) sum += std::bit_cast<std::uint32_t>(frame[i]);
        hash.add(to_size(segment.sequence)).add(sum);
      }
    }
    tag_ = hash.value;
    const std::vector own{checkpoint_hash, tag_};
    const auto all = peers_.gather(own);
    for (int rank = 0; rank < peers_.size(); ++rank) {
      const std::vector<std::uint64_t>& theirs = all[to_size(rank)];
      if (theirs.size() == own.size() && theirs[0] != checkpoint_hash)
        fail({name, ": the ranks ", peers_.rank(), " and ", rank,
              " have not loaded the same checkpoint, but all must."});
      lockstep_of(peers_).require(rank, theirs == own);
    }
  }

  void in_role(std::uint64_t direction, const auto& visit) {
    const NeuronPass pass{lockstep_of(peers_), tag_ + direction, schedule_, shares_, products_};
    if (!cells_) return visit(ProductServer{pass});
    first_rank() == 0 ? visit(ClusterNode{pass, *cells_}) : visit(CellClient{pass, *cells_});
  }

  /// Sums the input gradient's rows over the ranks, and writes each to the anchor frame of its
  /// segment. All other frames get zeros.
  void scatter(RowBlock<float> rows, const FrameGrid<float>& to) {
    peers_.sum({rows.data, to_size(rows.rows * rows.row_step)});
    for (int64_t i = 0; i < schedule_.frames() * schedule_.batch(); ++i)
      std::fill_n(to.at(i / schedule_.batch(), i % schedule_.batch()), shape.inputs, 0.0F);
    for (int64_t step = 0; step < schedule_.steps(); ++step) {
      for (int64_t rank = 0; rank < schedule_.active(step); ++rank, rows.data += rows.row_step) {
        const Segment segment = schedule_.segment(step, rank, false);
        std::copy_n(rows.data, shape.inputs, to.at(segment.anchor, segment.sequence));
      }
    }
  }

  NeuronProducts products_;
  AlignedVector<std::byte> memory_;
  Schedule schedule_;
  std::optional<UnitCells> cells_;
  std::uint64_t tag_ = 0;
  bool has_forward_ = false;
  std::optional<float> norm_;
  int64_t skipped_in_a_row_ = 0;
};

}  // namespace detail
}  // namespace sennit
