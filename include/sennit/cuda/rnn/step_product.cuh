#pragma once

// One block's product in a phase: all gates of up to 16 units, by up to 16 sequences.
//
// The product is short and deep, and its latency is the layer's. So the block's 8 warps share the
// depth: in each *round* they take a slice each. Every operand is then needed by one lane alone,
// which loads it straight into an `mma`'s registers. Any order of the depth gives the same sum, so
// a lane takes 16 contiguous bytes of operands and of weights, and no transposition is needed. The
// warps' sums are added up through shared memory.
//
// The weights are the `mma`'s 16 rows, in the order [unit][gate], and the sequences its 8 columns.
// The size of the tile is a run-time value, which picks one of a few unrolled products, so that the
// cell around them is compiled only once.

#include <cstddef>
#include <cstdint>

#include <sennit/cuda/gemm/mma.cuh>
#include <sennit/cuda/rnn/step_weights.cuh>

namespace sennit::detail::gpu {

/// The floats that one sequence takes in the shared memory where the warps' sums are added up, as
/// [warp][unit][gate]. Four floats of padding put the sequences that a warp stores at once in
/// different banks.
SENNIT_HOST_DEVICE constexpr int meeting_floats(int gates) {
  return step_warps * mma_rows * gates + 4;
}
SENNIT_HOST_DEVICE constexpr int meeting_bytes(int gates, int sequences) {
  return sequences * meeting_floats(gates) * 4;
}

/// If `Polls`, the operands may not have been published yet, and each lane waits for its own.
template <class P, int Gates, bool Polls>
class StepProduct {
  using T = OperandOf<P>;

 public:
  /// The rounds whose operands are loaded together. In 16 bits they are enough for one trip to L2
  /// at H = 1024 going forward, and two going backward. A round of fp32 takes long enough to hide
  /// the next one's trip behind the other warps.
  static constexpr int rounds_in_flight = (Gates == 1   ? 8
                                           : Gates <= 4 ? 4
                                                        : 2) /
                                          (int{sizeof(T)} / 2);

  /// The most `mma` columns of a pass over the weights. With one gate the depth is long, and the
  /// registers serve best to have 8 sequences' operands in flight.
  static constexpr int most_columns = Gates == 1 ? 1 : 2;

  /// Where a tile's operands are, and this lane's pieces of the trip that is under way.
  struct Operands {
    const std::byte* first;  ///< This lane's first piece, in the row of its first sequence.
    int count;               ///< The number of the tile's sequences that have operands.
    int rounds;  ///< The number of rounds in which this lane's piece lies inside the rows.
    Piece pieces[most_columns][rounds_in_flight];
  };

  /// Works out all that is the same in every step.
  SENNIT_DEVICE StepProduct(const PhaseProduct& product, const Tiling& tiling,
                            const WeightShare& share)
      : product_(product), tiling_(tiling), share_(share) {
    const int unit = least(share.first_unit + tiling.my_unit(), product.units - 1);
    SENNIT_DEVICE_UNROLL
    for (int gate = 0; gate < Gates; ++gate)
      scales_[gate] = scale_of<P>(product.weights, gate * product.units + unit);
  }

  [[nodiscard]] SENNIT_DEVICE StreamedWeights<P, Gates> streamed() const {
    return {product_, tiling_, share_};
  }

  /// Locates the operands of the tile that starts at `first_rank`, among a turn's operand `rows`,
  /// and starts the first trip for them.
  [[nodiscard]] SENNIT_DEVICE Operands request(const StepRows& rows, int first_rank) const {
    Operands operands{product_.operands.row(rows.first + first_rank + lane_index() / 4) +
                          wide(WeightShare::my_piece(0), 16),
                      least(rows.count - first_rank, tiling_.sequences),
                      WeightShare::my_rounds<T>(product_.weights),
                      {}};
    if (!has_sm80()) return operands;
    load_column(operands, 0, 0, operands.pieces[0]);
    if (most_columns > 1 && operands.count > mma_columns)
      load_column(operands, mma_columns, 0, operands.pieces[most_columns - 1]);
    return operands;
  }

  /// Multiplies, and leaves each warp's sums in shared memory. `rest` has the weights that `held`
  /// does not.
  template <class Held, class Weights>
  SENNIT_DEVICE void multiply(Operands& operands, const Held& held, const Weights& rest) const {
    if (!has_sm80()) {
      multiply_compactly(operands, held.rounds, rest);
    } else if constexpr (Gates == 1) {
      SENNIT_DEVICE_ROLLED
      for (int first = 0; first < operands.count; first += mma_columns)
        multiply_tiles<1, 1>(operands, first, held, rest);
    } else if (operands.count > mma_columns) {
      multiply_tiles<Gates, 2>(operands, 0, held, rest);
    } else if (tiling_.units() == tile_size) {
      multiply_tiles<Gates, 1>(operands, 0, held, rest);
    } else {
      multiply_tiles<row_tiles(8, Gates), 1>(operands, 0, held, rest);
    }
  }

  /// Adds up the warps' sums into the products of this thread's unit and sequence, or gives zeros
  /// if the sequence has no operands. A barrier must separate it from `multiply`.
  SENNIT_DEVICE void collect(const Operands& operands, float (&products)[Gates]) const {
    const bool exists = tiling_.my_sequence() < operands.count;
    SENNIT_DEVICE_UNROLL
    for (float& product : products) product = -0.0F;  // adds nothing
    if (!exists) return;
    constexpr int width = Gates % 4 == 0 ? 4 : Gates % 2 == 0 ? 2 : 1;
    SENNIT_DEVICE_UNROLL
    for (int from = 0; from < step_warps; ++from) {
      const float* sums = meeting(tiling_.my_sequence(), from, tiling_.my_unit() * Gates);
      SENNIT_DEVICE_UNROLL
      for (int gate = 0; gate < Gates; gate += width) {
        const auto some = load<Floats<width>>(sums + gate);
        SENNIT_DEVICE_UNROLL
        for (int i = 0; i < width; ++i) products[gate + i] += some.values[i];
      }
    }
    SENNIT_DEVICE_UNROLL
    for (int gate = 0; gate < Gates; ++gate) products[gate] *= scales_[gate];
  }

 private:
  /// The number of independent accumulators for each output. With one gate there are several in 16
  /// bits, so that an `mma` need not wait for the one before it.
  static constexpr int chains = Gates == 1 && sizeof(T) == 2 ? 4 : 1;

  SENNIT_DEVICE static float* meeting(int sequence, int from, int row) {
    return reinterpret_cast<float*>(shared_memory()) + sequence * meeting_floats(Gates) +
           from * mma_rows * Gates + row;
  }

  /// The product for sm_75, one tile at a time. There an `mma` may be a long run of shuffles, which
  /// would take minutes to compile if unrolled. It reads the held rounds from the matrix.
  template <class Weights>
  SENNIT_DEVICE void multiply_compactly(const Operands& operands, int held_rounds,
                                        const Weights& rest) const {
    const int rows = row_tiles(tiling_.units(), Gates);
    SENNIT_DEVICE_ROLLED
    for (int at = 0; at < rows * parts(operands.count, mma_columns); ++at) {
      const int row = at % rows;
      const int first = at / rows * mma_columns;
      const auto weights = [&, this](int round, int /*tile*/) {
        return round < held_rounds ? streamed()(round, row) : rest(round, row);
      };
      float sums[1][1][chains][4] = {};
      SENNIT_DEVICE_ROLLED
      for (int round = 0; round < share_.rounds; ++round) {
        Piece pieces[1][1];
        receive<1>(operands, first, round, false, pieces);
        add_rounds(pieces, weights, round, sums);
      }
      deposit(first, row, sums);
    }
  }

  /// Multiplies `Rows` by `Columns` `mma` tiles, from the sequence `first` on.
  template <int Rows, int Columns, class Held, class Weights>
  SENNIT_DEVICE void multiply_tiles(Operands& operands, int first, const Held& held,
                                    const Weights& rest) const {
    float sums[Rows][Columns][chains][4] = {};
    const auto take_trip = [&, this](const auto& weights, int begin) {
      receive<Columns>(operands, first, begin, first == 0 && begin == 0, operands.pieces);
      add_rounds(operands.pieces, weights, begin, sums);
    };
    int round = 0;
    if constexpr (Held::capacity > 0) {
      // A trip may end in weights that are not held. A round past the end has zeros for operands,
      // and takes any weights that are finite.
      const auto either = [&, this](int index, int tile) {
        if (index < Held::capacity) return held(index, tile);
        if (Gates > 1 || index < share_.rounds) return expanded(rest(index, tile));
        return held(0, tile);
      };
      SENNIT_DEVICE_UNROLL
      for (int begin = 0; begin < Held::capacity; begin += rounds_in_flight) {
        if (begin >= held.rounds) break;
        take_trip(either, begin);
        round = begin + rounds_in_flight;
      }
    }
    SENNIT_DEVICE_ROLLED
    for (; round < share_.rounds; round += rounds_in_flight) take_trip(rest, round);
    deposit(first, 0, sums);
  }

  /// Stores this warp's sums in shared memory. They start at the sequence `first`, and at the tile
  /// of rows `first_tile`.
  template <int Rows, int Columns>
  SENNIT_DEVICE static void deposit(int first, int first_tile,
                                    const float (&sums)[Rows][Columns][chains][4]) {
    float* mine = meeting(first + lane_index() % 4 * 2, warp_index(),
                          first_tile * mma_rows + lane_index() / 4);
    SENNIT_DEVICE_UNROLL
    for (int at = 0; at < Rows * Columns * 4; ++at) {
      const int row = at / 4 / Columns;
      const int column = at / 4 % Columns;
      const int i = at % 4;
      float sum = sums[row][column][0][i];
      SENNIT_DEVICE_UNROLL
      for (int chain = 1; chain < chains; ++chain) sum += sums[row][column][chain][i];
      mine[(column * mma_columns + i % 2) * meeting_floats(Gates) + mma_rows * row + i / 2 * 8] =
          sum;
    }
  }

  /// Starts to load this lane's operands for the 8 sequences from `first` on, and for the rounds
  /// from `begin` on. Rounds past the rows' end have zeros for operands.
  template <int Count>
  SENNIT_DEVICE void load_column(const Operands& operands, int first, int begin,
                                 Piece (&pieces)[Count]) const {
    const std::byte* row =
        operands.first + first * product_.operands.row_bytes + begin * round_pieces * 16;
    const int wanted = first + lane_index() / 4 < operands.count ? operands.rounds - begin : 0;
    SENNIT_DEVICE_UNROLL
    for (int i = 0; i < Count; ++i) {
      pieces[i] = {};
      if (i >= wanted) continue;
      if constexpr (Polls) {
        poll<Bits<T>>(pieces[i].words, row + i * round_pieces * 16);
      } else {
        pieces[i] = load<Piece>(row + i * round_pieces * 16);
      }
    }
  }

  /// Loads `Columns` columns of a trip's operands unless they are `requested` already, and again
  /// until all have come.
  template <int Columns, int Capacity, int Count>
  SENNIT_DEVICE void receive(const Operands& operands, int first, int begin, bool requested,
                             Piece (&pieces)[Capacity][Count]) const {
    const auto load_all = [&, this] {
      SENNIT_DEVICE_UNROLL
      for (int column = 0; column < Columns; ++column)
        load_column(operands, first + column * mma_columns, begin, pieces[column]);
    };
    if (!requested) load_all();
    if constexpr (Polls) {
      SENNIT_DEVICE_ROLLED
      for (int polls = 1;
           lacks_operands<T>(pieces[0]) || (Columns > 1 && lacks_operands<T>(pieces[Columns - 1]));
           ++polls) {
        keep_waiting(polls);
        load_all();
      }
    }
  }

  /// Adds the products of `Count` rounds from `begin` on.
  template <int Capacity, int Count, int Rows, int Columns, class Weights>
  SENNIT_DEVICE void add_rounds(const Piece (&pieces)[Capacity][Count], const Weights& weights,
                                int begin, float (&sums)[Rows][Columns][chains][4]) const {
    SENNIT_DEVICE_UNROLL
    for (int i = 0; i < Count; ++i) {
      // The compiler schedules all that lies between two of these tests together.
      if (i > 0 && i % chains == 0 && begin + i >= share_.rounds) break;
      Fragments<Piece> left[Rows];
      SENNIT_DEVICE_UNROLL
      for (int row = 0; row < Rows; ++row) left[row] = expanded(weights(begin + i, row));
      SENNIT_DEVICE_UNROLL
      for (int at = 0; at < 2 * Rows * Columns; ++at) {
        const int half = at / (Rows * Columns);
        const int row = at / Columns % Rows;
        const int column = at % Columns;
        const std::uint32_t(&right)[4] = pieces[column][i].words;
        multiply_add<T>(sums[row][column][(2 * i + half) % chains], left[row].halves[half].words,
                        {right[2 * half], right[2 * half + 1]});
      }
    }
  }

  const PhaseProduct& product_;
  Tiling tiling_;
  WeightShare share_;
  float scales_[Gates];
};

}  // namespace sennit::detail::gpu
