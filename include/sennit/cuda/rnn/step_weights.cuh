#pragma once

// Where a block's weights are during a step: in the packed matrix, in shared memory, or in
// registers. Each source gives `weights(round, tile)`, this lane's part of 16 rows in one round of
// `step_product.cuh`.

#include <cstddef>
#include <cstdint>

#include <sennit/cuda/rnn/steps.cuh>

namespace sennit::detail::gpu {

inline constexpr int step_threads = tile_size * tile_size;
inline constexpr int step_warps = step_threads / warp_lanes;
inline constexpr int mma_rows = 16;
inline constexpr int mma_columns = 8;

/// The pieces of a row that the warps cover in a round.
inline constexpr int round_pieces = step_warps * slice_pieces;

/// The number of rounds that cover `depth` operands of `value_bytes` bytes each.
SENNIT_HOST_DEVICE int rounds_of(int depth, int value_bytes) {
  return parts(depth, round_pieces * 16 / value_bytes);
}

SENNIT_DEVICE int lane_index() { return thread_index() % warp_lanes; }
SENNIT_DEVICE int warp_index() { return thread_index() / warp_lanes; }

/// The size of a block's tile: 16 units by 16 sequences, or 16 or 8 by 8. Each unit of each
/// sequence has one thread.
struct Tiling {
  int unit_bits = 4;  ///< The base-2 logarithm of the number of units.
  int sequences = tile_size;

  [[nodiscard]] SENNIT_HOST_DEVICE int units() const { return 1 << unit_bits; }
  [[nodiscard]] SENNIT_DEVICE int my_unit() const { return thread_index() & (units() - 1); }
  /// This thread's sequence in the tile. It is at least `sequences` for a thread that has no unit.
  [[nodiscard]] SENNIT_DEVICE int my_sequence() const { return thread_index() >> unit_bits; }
};

/// The number of tiles of 16 rows that hold all gates of `units` units.
SENNIT_HOST_DEVICE constexpr int row_tiles(int units, int gates) {
  return (units * gates + mma_rows - 1) / mma_rows;
}

/// A block's share of a phase's weights: its units, and the rounds that cover their depth.
struct WeightShare {
  int first_unit;
  int rounds;

  [[nodiscard]] SENNIT_DEVICE static int my_piece(int round) {
    return round * round_pieces + warp_index() * slice_pieces + lane_index() % 4;
  }

  /// The rounds in which this lane's piece lies inside the matrix.
  template <class T>
  [[nodiscard]] SENNIT_DEVICE static int my_rounds(const Matrix& weights) {
    return parts(most(weights.depth / piece_values<T> - my_piece(0), 0), round_pieces);
  }
};

/// A lane's weights for one round of 16 rows, as the left operands of two `mma`s.
template <class W>
struct Fragments {
  W halves[2];
};

/// Interleaves the pieces of two rows that are 8 apart into `mma` fragments.
SENNIT_DEVICE Fragments<Piece> interleaved(const Piece& upper, const Piece& lower) {
  return {{{{upper.words[0], lower.words[0], upper.words[1], lower.words[1]}},
           {{upper.words[2], lower.words[2], upper.words[3], lower.words[3]}}}};
}

/// Interleaves two rows of integer weights, in which each pair of bytes will expand to a word.
SENNIT_DEVICE Fragments<HalfPiece> interleaved(const HalfPiece& upper, const HalfPiece& lower) {
  Fragments<HalfPiece> result;
  SENNIT_DEVICE_UNROLL
  for (int i = 0; i < 2; ++i) {
    result.halves[i] = {{pick_bytes(upper.words[i], lower.words[i], 0x5410),
                         pick_bytes(upper.words[i], lower.words[i], 0x7632)}};
  }
  return result;
}

template <class W>
SENNIT_DEVICE Fragments<Piece> expanded(const Fragments<W>& stored) {
  return {{expanded(stored.halves[0]), expanded(stored.halves[1])}};
}

/// Weights from the packed matrix. Those outside the matrix or the tile are zeros.
template <class P, int Gates>
struct StreamedWeights {
  const PhaseProduct& product;
  Tiling tiling;
  WeightShare share;

  SENNIT_DEVICE Fragments<Stored<P>> operator()(int round, int tile) const {
    const int row = mma_rows * tile + lane_index() / 4;
    return interleaved(piece(round, row), piece(round, row + 8));
  }

 private:
  [[nodiscard]] SENNIT_DEVICE Stored<P> piece(int round, int row) const {
    const int unit = row / Gates;
    if (unit < tiling.units() && round < WeightShare::my_rounds<OperandOf<P>>(product.weights)) {
      return load_weights<P>(product.weights, row % Gates * product.units + share.first_unit + unit,
                             WeightShare::my_piece(round));
    }
    if constexpr (has_integers<P>) return {{0x80808080U, 0x80808080U}};
    return {};
  }
};

/// The bytes of shared memory for one round of 16 rows.
template <class P>
inline constexpr int round_bytes = step_threads * int{sizeof(Fragments<Stored<P>>)};

/// The weights of the rounds from `begin` to `end` in shared memory, in the order of the threads.
template <class P, int Gates>
struct ResidentWeights {
  std::byte* memory;
  int tiles;  ///< The number of tiles of 16 rows.
  int begin;
  int end;

  /// Returns this lane's weights. A round past the end, whose operands are zeros, gets the last
  /// round's weights.
  SENNIT_DEVICE Fragments<Stored<P>> operator()(int round, int tile) const {
    const int kept = Gates == 1 ? least(round, end - 1) : round;
    return {{load<Stored<P>>(at(kept, tile, 0)), load<Stored<P>>(at(kept, tile, 1))}};
  }

  /// Copies the weights into shared memory. A thread copies just what it will read, so no barrier
  /// has to follow.
  SENNIT_DEVICE void fill(const StreamedWeights<P, Gates>& from) const {
    SENNIT_DEVICE_ROLLED
    for (int round = begin; round < end; ++round) {
      Fragments<Stored<P>> all[Gates];
      SENNIT_DEVICE_UNROLL
      for (int tile = 0; tile < Gates; ++tile) all[tile] = from(round, tile);
      SENNIT_DEVICE_UNROLL
      for (int i = 0; i < 2 * Gates; ++i) {
        if (i / 2 < tiles) store(at(round, i / 2, i % 2), all[i / 2].halves[i % 2]);
      }
    }
  }

  [[nodiscard]] SENNIT_DEVICE std::byte* at(int round, int tile, int half) const {
    return memory + ((round - begin) * (Gates == 1 ? 1 : tiles) + tile) * round_bytes<P> +
           (half * step_threads + thread_index()) * int{sizeof(Stored<P>)};
  }
};

/// The weights of the first `rounds` rounds in registers. Every index must be known at compile
/// time.
template <int Gates, int Capacity>
struct HeldWeights {
  static constexpr int capacity = Capacity;

  int rounds = 0;
  Fragments<Piece> fragments[Capacity > 0 ? Capacity : 1][Gates]{};

  SENNIT_DEVICE Fragments<Piece> operator()(int round, int tile) const {
    return fragments[round][tile];
  }

  template <class P>
  SENNIT_DEVICE void fill(const StreamedWeights<P, Gates>& from, int count) {
    if constexpr (Capacity > 0) {
      rounds = count;
      if (!has_sm80()) return;
      SENNIT_DEVICE_UNROLL
      for (int i = 0; i < Capacity * Gates; ++i)
        fragments[i / Gates][i % Gates] = expanded(from(i / Gates, i % Gates));
    }
  }
};

}  // namespace sennit::detail::gpu
