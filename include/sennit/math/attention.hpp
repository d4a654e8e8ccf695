#pragma once

// Attention in tiles, with a running softmax (Milakov and Gimelshein, 2018; Dao and others, 2022).
// The scores exist only for a few queries and one block of keys at a time.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include <sennit/core/carver.hpp>
#include <sennit/core/job.hpp>
#include <sennit/gemm/product.hpp>
#include <sennit/gemm/staging.hpp>
#include <sennit/math/attention_masks.hpp>
#include <sennit/simd/hints.hpp>

namespace sennit::detail {

/// Computes an `AttentionProblem`. The *rows* of a key head are the queries of all heads that share
/// it, ordered by token. A tile takes a band of rows through the blocks of keys: it packs a block's
/// keys and values, and then takes a strip of rows at a time through both products. A worker keeps
/// the packed blocks for its next band of the same key head.
///
/// Where that gives few tiles, as in decoding, the keys are cut into parts too, and a second phase
/// joins the parts. All cuts follow from the shape alone, so every team gives the same bits.
class AttentionJob final : public Job {
 public:
  AttentionJob(const AttentionTables& tables, const AttentionProblem& problem)
      : tables_(tables),
        problem_(problem),
        rows_(problem.group * problem.queries),
        matrices_(problem.batch * problem.key_heads),
        sum_step_(round_up(problem.value_width, tables.fitted->lanes)),
        key_floats_(problem.width + sum_step_),
        most_block_keys_(std::clamp(block_floats / key_floats_ / 64 * 64, int64_t{64}, most_keys)),
        block_keys_(
            round_up(even_part(problem.keys, most_block_keys_), tables.uniform->panel_columns)),
        blocks_(ceil_div(problem.keys, block_keys_)),
        kept_blocks_(rows_ > least_band_rows
                         ? std::min(blocks_, kept_floats / (most_block_keys_ * key_floats_))
                         : 0),
        band_rows_(choose_band_rows()),
        bands_(ceil_div(rows_, band_rows_)),
        parts_(
            band_rows_ > tall_band_rows
                ? 1
                : std::max<int64_t>(std::min(enough_tiles / (matrices_ * bands_), blocks_ / 2), 1)),
        is_cached_(matrices_ * (rows_ + problem.keys) <= block_floats / key_floats_),
        // The weights add up to at most 1, so a sum overflows only where the result does.
        weight_scale_(1 / static_cast<float>(std::bit_ceil(to_size(problem.keys)))) {}

  [[nodiscard]] int64_t phases() const override { return parts_ > 1 ? 2 : 1; }
  [[nodiscard]] int64_t tiles(int64_t phase) const override {
    return matrices_ * bands_ * (phase == 0 ? parts_ : 1);
  }

  /// The workspace never shrinks as the lengths grow, so that of the longest serves them all.
  [[nodiscard]] Workspace workspace() const override {
    Carver counter;
    static_cast<void>(carve(counter));
    return {blocks_ >= 4 ? enough_tiles * part_bytes() : 0, counter.bytes()};
  }

  [[nodiscard]] double cost() const override {
    if (tiles(0) == 1) return 0;
    const int64_t vectors = ceil_div(key_floats_ + 24, tables_.fitted->lanes);
    return static_cast<double>(matrices_ * (rows_ + 2)) *
           static_cast<double>(problem_.keys * vectors);
  }

  void run(int64_t phase, int64_t index, Worker& worker) const override {
    Carver memory{worker.scratch};
    const Scratch scratch = carve(memory);
    const int64_t band = phase == 0 ? index / parts_ : index;
    const int64_t first_row = band % bands_ * band_rows_;
    const Tile tile{band / bands_, first_row, std::min(band_rows_, rows_ - first_row),
                    phase == 0 && parts_ > 1 ? part_state(worker.shared, index) : scratch.state};
    if (phase == 1) return join_parts(tile, band * parts_, worker.shared);
    if (std::exchange(worker.staged, tile.matrix) != tile.matrix) {
      std::fill_n(scratch.magnitudes, blocks_, BlockMagnitudes{});
      std::fill_n(scratch.is_packed, blocks_, false);
    }
    start(tile, index % parts_ == 0);
    QueryMasks masks{*tables_.rows,
                     problem_,
                     tile.queries({0, tile.rows}),
                     {tile.matrix, block_keys_, {scratch.magnitudes, to_size(blocks_)}}};
    // For few rows, checking a block's numbers takes about as long as using them.
    const bool has_many_rows = rows_ > most_unpacked_rows;
    if (has_many_rows && problem_.bias.data != nullptr) masks.set_floors();
    const Range blocks = share(blocks_, parts_, index % parts_);
    for (int64_t block = blocks.begin; block < blocks.end; ++block) {
      const Range keys{block * block_keys_, std::min((block + 1) * block_keys_, problem_.keys)};
      const bool skips =
          masks.hide_some(keys) &&
          (has_many_rows || keys_seen_by(tile.queries({0, tile.rows})).size() == 0) &&
          masks.may_skip(block);
      // A first block that reaches every row by a packed product need not add to zeros.
      const bool opens =
          block == blocks.begin && !skips && has_many_rows && problem_.sinks.data == nullptr;
      if (block == blocks.begin && !opens)
        std::fill_n(tile.state.sums, tile.rows * sum_step_, 0.0F);
      add_block(tile, {block, keys, skips, opens}, scratch);
    }
    if (parts_ == 1) finish(tile);
  }

 private:
  // These sizes were measured on Zen 3.
  static constexpr int64_t most_keys = 256;
  /// A packed block should stay in L2, so one of wide heads has fewer keys.
  static constexpr int64_t block_floats = 64 << 10;
  /// The most that a worker keeps of one key head. Later blocks are packed again for each band.
  static constexpr int64_t kept_floats = 1 << 20;
  /// A strip's scores stay in L1. Its rows are whole tiles of the micro-kernel, of either height.
  static constexpr int64_t strip_rows = 24;
  /// A last strip takes in the rows that would not fill a tile after it.
  static constexpr int64_t most_strip_rows = strip_rows + tile_rows - 1;
  static constexpr int64_t least_band_rows = 2 * strip_rows;
  static constexpr int64_t tall_band_rows = 8 * strip_rows;
  static constexpr int64_t most_band_rows = 16 * strip_rows;
  /// Up to this many rows read the keys and values where they are, since packing would take longer.
  static constexpr int64_t most_unpacked_rows = 5;
  static constexpr int64_t enough_tiles = 24;
  static constexpr int64_t score_step = spread_step(most_keys);

  struct Scratch {
    RunningSoftmax state;
    float* scores;
    /// The kept blocks, and room for one more. Each has its keys and then its values.
    Word* packed;
    // What the worker knows of each block of the key head that `Worker::staged` names.
    BlockMagnitudes* magnitudes;
    bool* is_packed;
  };

  struct Block {
    int64_t index;
    Range keys;
    bool skips;  ///< True if keys that a row does not see may be left out.
    bool opens;  ///< True if the block starts the sums, and does not add to them.
  };

  struct PackedBlock {
    Range range;
    Word* keys;
    Word* values;
  };

  /// Where a strip's rows start.
  struct StripOffsets {
    std::array<int64_t, most_strip_rows> queries;
    std::array<int64_t, most_strip_rows> scores;
    std::array<int64_t, most_strip_rows> sums;
  };

  struct Tile {
    int64_t matrix;  ///< The key head, numbered through the batch.
    int64_t first_row;
    int64_t rows;
    RunningSoftmax state;

    [[nodiscard]] std::span<QueryRow> queries(Range some) const {
      return {state.queries + some.begin, to_size(some.size())};
    }
  };

  /// Bands are as high as leaves enough tiles, and higher if each must pack for itself.
  [[nodiscard]] int64_t choose_band_rows() const {
    const int64_t least = kept_blocks_ == blocks_ ? least_band_rows : tall_band_rows;
    const int64_t wanted = rows_ / ceil_div(enough_tiles, matrices_);
    return round_up(even_part(rows_, std::clamp(wanted, least, most_band_rows)), tile_rows);
  }

  /// Returns the room for one packed block.
  [[nodiscard]] int64_t block_words() const {
    return round_up(std::min(problem_.keys, most_block_keys_), tables_.uniform->panel_columns) *
           key_floats_;
  }

  [[nodiscard]] RunningSoftmax carve_state(Carver& memory, int64_t most_rows) const {
    const int64_t rows = std::min(rows_, most_rows);
    return {memory.take<QueryRow>(rows), memory.take(rows * tables_.fitted->lanes),
            memory.take(rows * sum_step_)};
  }

  [[nodiscard]] Scratch carve(Carver& memory) const {
    return {carve_state(memory, most_band_rows), memory.take(most_strip_rows * score_step),
            memory.take<Word>(std::min(kept_blocks_ + 1, blocks_) * block_words()),
            memory.take<BlockMagnitudes>(blocks_), memory.take<bool>(blocks_)};
  }

  [[nodiscard]] int64_t part_bytes() const {
    Carver counter;
    static_cast<void>(carve_state(counter, tall_band_rows));
    return counter.bytes();
  }

  [[nodiscard]] RunningSoftmax part_state(std::byte* shared, int64_t index) const {
    Carver memory{shared + index * part_bytes()};
    return carve_state(memory, tall_band_rows);
  }

  /// Calls `visit(row, item, head, token)` for each of the tile's rows.
  template <class Visit>
  void for_each_row(const Tile& tile, const Visit& visit) const {
    const int64_t item = tile.matrix / problem_.key_heads;
    const int64_t first_head = tile.matrix % problem_.key_heads * problem_.group;
    int64_t token = tile.first_row / problem_.group;
    int64_t member = tile.first_row % problem_.group;
    for (int64_t r = 0; r < tile.rows; ++r) {
      visit(r, item, first_head + member, token);
      if (++member < problem_.group) continue;
      member = 0;
      ++token;
    }
  }

  /// Returns exp(logit - top), which is 0 for a hidden key whatever `top` is.
  static float weight_of(float logit, float top) {
    return logit <= hidden_logit ? 0 : std::exp(logit - top);
  }

  /// Starts to fetch the rows `ahead` of `row`. The hardware does not foresee rows that lie apart.
  void prefetch_rows(const float* row, int64_t step, int64_t width, Range ahead) const {
    if (is_cached_ || step <= width) return;
    for (int64_t r = ahead.begin; r < ahead.end; ++r) prefetch_floats(row, r * step, width);
  }

  void start(const Tile& tile, bool takes_sinks) const {
    const AttentionProblem& p = problem_;
    const int64_t lanes = tables_.fitted->lanes;
    std::fill_n(tile.state.totals, tile.rows * lanes, 0.0F);
    for_each_row(tile, [&, this](int64_t r, int64_t item, int64_t head, int64_t token) {
      QueryRow& row = tile.state.queries[r];
      row = p.query_row(item, head, token);
      if (takes_sinks && p.sinks.data != nullptr) {
        row.top = *p.sinks.at(item, head, token);
        tile.state.totals[r * lanes] = weight_of(row.top, row.top) * weight_scale_;
      }
      prefetch_rows(row.values, p.query.token_step, p.width, {0, 1});
    });
  }

  /// Turns the scores of `rows` for `keys` into weights.
  void weigh(const Tile& tile, Range rows, Range keys, float* scores, bool opens) const {
    const RunningSoftmax state{tile.state.queries + rows.begin,
                               tile.state.totals + rows.begin * tables_.fitted->lanes,
                               tile.state.sums + rows.begin * sum_step_};
    tables_.rows->weigh({scores, score_step, rows.size(), keys, state, sum_step_, opens,
                         problem_.scale, problem_.softcap, weight_scale_});
  }

  void add_block(const Tile& tile, const Block& block, const Scratch& scratch) const {
    const Range keys = block.skips ? keys_seen_by(tile.queries({0, tile.rows})) : block.keys;
    if (keys.size() == 0) return;
    if (rows_ <= most_unpacked_rows) return add_unpacked(tile, keys, scratch);
    const bool is_kept = block.index < kept_blocks_;
    Word* words = scratch.packed + std::min(block.index, kept_blocks_) * block_words();
    const PackedBlock packed{is_kept ? block.keys : keys, words,
                             words + block_keys_ * problem_.width};
    if (!std::exchange(scratch.is_packed[block.index], is_kept)) {
      stage_keys(problem_.keys_of(tile.matrix, packed.range), packed.keys);
      stage_values(problem_.values_of(tile.matrix, packed.range), packed.values);
    }
    for (Range rows; rows.end < tile.rows;) {
      rows = {rows.end, tile.rows - rows.end > most_strip_rows ? rows.end + strip_rows : tile.rows};
      Block part = block;
      if (block.skips) part.keys = keys_seen_by(tile.queries(rows));
      if (part.keys.size() == 0) continue;
      part.keys.begin -= (part.keys.begin - packed.range.begin) % tables_.uniform->panel_columns;
      add_strip(tile, rows, part, packed, scratch);
    }
  }

  void add_unpacked(const Tile& tile, Range keys, const Scratch& scratch) const {
    TokenRows key = problem_.keys_of(tile.matrix, keys);
    TokenRows value = problem_.values_of(tile.matrix, keys);
    for (int64_t r = 0; r < tile.rows; ++r) {
      key.are_far = r == 0 && !is_cached_;
      tables_.rows->score_in_place(tile.state.queries[r].values, key,
                                   scratch.scores + r * score_step);
    }
    weigh(tile, {0, tile.rows}, keys, scratch.scores, false);
    for (int64_t r = 0; r < tile.rows; ++r) {
      value.are_far = r == 0 && !is_cached_;
      tables_.rows->add_in_place(scratch.scores + r * score_step, value,
                                 tile.state.sums + r * sum_step_);
    }
  }

  /// Returns the columns of the last panel of `count` packed keys, if it is narrower than the
  /// others.
  [[nodiscard]] int64_t narrow_columns(int64_t count) const {
    return round_up(count, tables_.uniform->lanes) % tables_.uniform->panel_columns;
  }

  /// Packs keys as the columns of uniform panels, and perhaps of a last, fitted one.
  void stage_keys(const TokenRows& key, Word* words) const {
    const int64_t usual = tables_.uniform->panel_columns;
    for (int64_t first = 0; first < key.count; first += usual) {
      const int64_t count = std::min(usual, key.count - first);
      tables_.rows->transpose({key.first + first * key.step, key.step, count, key.width},
                              as_floats(words + first * key.width),
                              round_up(count, tables_.uniform->lanes));
    }
  }

  /// Packs values as fitted panels, of which the last may have a width of its own.
  void stage_values(const TokenRows& value, Word* words) const {
    const int64_t lanes = tables_.fitted->lanes;
    const int64_t usual = tables_.fitted->panel_columns;
    const int64_t odd = odd_panel_vectors(sum_step_ / lanes, usual / lanes) * lanes;
    const int64_t left = sum_step_ - odd;
    if (left > 0)
      tables_.uniform->stage({value.first, value.step, value.count, std::min(left, value.width),
                              words, usual, usual * value.count});
    if (odd > 0)
      tables_.uniform->stage({value.first + left, value.step, value.count, value.width - left,
                              words + left * value.count, odd, 0});
  }

  /// Adds the block's keys, which start on one of the packed panels, to the softmax of `rows`.
  void add_strip(const Tile& tile, Range rows, const Block& block, const PackedBlock& packed,
                 const Scratch& scratch) const {
    const Range keys = block.keys;
    const int64_t width = problem_.width;
    const int64_t skipped = keys.begin - packed.range.begin;
    StripOffsets offsets;  // NOLINT(*-member-init): written before it is read
    auto& [query_rows, score_rows, sum_rows] = offsets;
    for (int64_t r = 0; r < rows.size(); ++r) {
      query_rows[to_size(r)] = tile.state.queries[rows.begin + r].values - problem_.query.data;
      score_rows[to_size(r)] = r * score_step;
      sum_rows[to_size(r)] = (rows.begin + r) * sum_step_;
    }
    const int64_t narrow = narrow_columns(packed.range.size());
    const int64_t uniform =
        round_up(packed.range.size(), tables_.uniform->lanes) - narrow - skipped;
    Product scores{.rows = rows.size(),
                   .columns = std::min(round_up(keys.size(), tables_.rows->tile_columns), uniform),
                   .a = {as_words(problem_.query.data), query_rows.data()},
                   .b = packed.keys + skipped * width,
                   .b_depth = width,
                   .b_step = width,
                   .c = {scratch.scores, score_rows.data()},
                   .upcoming = {packed.values}};
    if (uniform > 0) tables_.uniform->multiply(scores);
    if (keys.size() > uniform) {
      const Run whole{0, 0, static_cast<std::int32_t>(width)};
      scores.runs = &whole;
      scores.runs_end = &whole + 1;
      scores.columns = narrow;
      scores.b += uniform * width;
      scores.c.base += uniform;
      tables_.fitted->multiply(scores);
    }
    weigh(tile, rows, keys, scratch.scores, block.opens);
    const Run run{0, static_cast<std::int32_t>(skipped), static_cast<std::int32_t>(keys.size())};
    tables_.fitted->multiply({.rows = rows.size(),
                              .columns = sum_step_,
                              .a = {as_words(scratch.scores), score_rows.data()},
                              .runs = &run,
                              .runs_end = &run + 1,
                              .b = packed.values,
                              .b_depth = packed.range.size(),
                              .b_step = packed.range.size(),
                              .c = {tile.state.sums, sum_rows.data()},
                              .addend = {block.opens ? nullptr : tile.state.sums, sum_rows.data()},
                              .upcoming = {packed.values}});
  }

  /// Adds up the parts from `first` on in the tile's state, and writes its outputs.
  void join_parts(const Tile& tile, int64_t first, std::byte* shared) const {
    const RunningSoftmax& joined = tile.state;
    const int64_t lanes = tables_.fitted->lanes;
    const int64_t step = part_bytes() / int64_t{sizeof(float)};
    std::array<RunningSoftmax, enough_tiles> parts{};
    for (int64_t i = 0; i < parts_; ++i) parts[to_size(i)] = part_state(shared, first + i);
    std::fill_n(joined.totals, tile.rows * lanes, 0.0F);
    std::fill_n(joined.sums, tile.rows * sum_step_, 0.0F);
    for (int64_t r = 0; r < tile.rows; ++r) {
      QueryRow& row = joined.queries[r];
      row = parts[0].queries[r];
      for (std::size_t i = 1; i < to_size(parts_); ++i) {
        row.top = std::max(row.top, parts[i].queries[r].top);
        row.is_open = row.is_open || parts[i].queries[r].is_open;
      }
      std::array<float, enough_tiles> factors{};
      for (std::size_t i = 0; i < to_size(parts_); ++i)
        factors[i] = weight_of(parts[i].queries[r].top, row.top);
      tables_.rows->add_in_place(factors.data(), {parts[0].totals + r * lanes, step, parts_, lanes},
                                 joined.totals + r * lanes);
      tables_.rows->add_in_place(factors.data(),
                                 {parts[0].sums + r * sum_step_, step, parts_, sum_step_},
                                 joined.sums + r * sum_step_);
    }
    finish(tile);
  }

  void finish(const Tile& tile) const {
    const int64_t lanes = tables_.fitted->lanes;
    const int64_t width = problem_.value_width;
    for_each_row(tile, [&, this](int64_t r, int64_t item, int64_t head, int64_t token) {
      float* to = problem_.output.at(item, head, token);
      prefetch_rows(to, problem_.output.token_step, width, {8, 9});
      if (problem_.undefined_rows == UndefinedRows::zero_if_masked &&
          !tile.state.queries[r].is_open) {
        std::fill_n(to, width, 0.0F);
        return;
      }
      float* sums = tile.state.sums + r * sum_step_;
      const bool is_defined =
          tables_.rows->divide_row(sums, tile.state.totals + r * lanes, width, to);
      if (is_defined || problem_.undefined_rows != UndefinedRows::have_zero_weights) return;
      weigh_with_zeros(tile.matrix, sums);
      std::copy_n(sums, width, to);
    });
  }

  /// Sets `sums` to zeros, or to NaN in a column that has a value which is not finite.
  void weigh_with_zeros(int64_t matrix, float* sums) const {
    static constexpr std::array<float, most_keys> zeros{};
    std::fill_n(sums, sum_step_, 0.0F);
    for (int64_t first = 0; first < problem_.keys; first += most_keys) {
      const Range keys{first, std::min(first + most_keys, problem_.keys)};
      tables_.rows->add_in_place(zeros.data(), problem_.values_of(matrix, keys), sums);
    }
  }

  AttentionTables tables_;
  AttentionProblem problem_;
  int64_t rows_;
  int64_t matrices_;  ///< The number of key heads in the whole batch.
  int64_t sum_step_;
  int64_t key_floats_;  ///< The floats that a key and its value take once packed.
  int64_t most_block_keys_;
  int64_t block_keys_;
  int64_t blocks_;
  int64_t kept_blocks_;
  int64_t band_rows_;
  int64_t bands_;
  int64_t parts_;   ///< The number of parts that the keys are cut into.
  bool is_cached_;  ///< True if all operands together are no larger than a block, and so fit in L2.
  float weight_scale_;
};

}  // namespace sennit::detail
