// Kernel text: how the micro-kernel multiplies each narrow format of weights, and how a row of
// activations is converted to meet it. `FloatWeights` documents the members.

/// Activations that stay floats. They are copied only to give an odd row its last zero.
struct FloatActivations {
  static constexpr int activation_zero = 0;

  static float convert(const float* from, int64_t count, Word* words) {
    for (int64_t i = 0; i < count; i += lanes) {
      store(words + i, load(from + i, first_lanes(count - i < lanes ? count - i : lanes)));
    }
    return 1;
  }
};

/// Activations as bytes from -127 to 127, plus `Zero`. A NaN or an infinity makes the scale NaN.
template <int Zero>
struct ByteActivations {
  static constexpr int activation_zero = Zero;

  static float convert(const float* from, int64_t count, Word* words) {
    const int64_t whole = (count - 1) / lanes * lanes;
    const Vec last = load(from + whole, first_lanes(count - whole));
    IntVec tops = bits_of(magnitude(last));
    for (int64_t i = 0; i < whole; i += lanes) {
      const IntVec bits = bits_of(magnitude(load(from + i)));
      tops = bits > tops ? bits : tops;
    }
    std::int32_t top = 0;
    for (int i = 0; i < lanes; ++i) top = tops[i] > top ? tops[i] : top;
    const float scale =
        __builtin_bit_cast(float, top < 0x7f800000 ? top : 0x7fc00000) * (1.0F / 127);
    const Vec inverse = broadcast(scale >= 0x1p-126F ? 1 / scale : 0);
    auto* bytes = reinterpret_cast<std::byte*>(words);
    for (int64_t i = 0; i < whole; i += lanes) {
      store_low_bytes(bytes + i, rounded_product(load(from + i), inverse) + Zero);
    }
    store_low_bytes(bytes + whole, rounded_product(last, inverse) + Zero);
    return scale;
  }
};

struct F32Weights : FloatWeights, FloatActivations {
  /// Packs the steps of depth that one word holds, which in float32 is only `first`.
  SENNIT_INLINE static Vec words_of(Vec first, Vec /*second*/) { return first; }
};

/// bf16 weights that are widened to float32 in registers. A word holds two steps of depth.
struct WidenedBf16Weights : FloatWeights, FloatActivations {
  static constexpr WeightFormat format = WeightFormat::bf16;
  static constexpr int parts = 2;
  static constexpr int scratch_registers = 1;

  SENNIT_INLINE static Vec weights(const Word* b, int part, const Word* /*group*/,
                                   bool /*reloads*/) {
    return from_bits(part == 0 ? bits_of(load(b)) << 16 : bits_of(load(b)) & -0x10000);
  }
};

/// bf16 weights, packed as for `WidenedBf16Weights`, for the CPU's bf16 dot product. The
/// activations are rounded to bf16 too.
struct DottedBf16Weights : Bf16Pairs {
  static constexpr int activation_zero = 0;

  /// Rounds each lane to bf16, and leaves the result in the lane's upper half.
  SENNIT_INLINE static IntVec rounded(Vec value) {
    const IntVec size = bits_of(value) & INT32_MAX;
    const IntVec kept = size > 0x7f800000 ? in_all_lanes(0x7fc00000) : size;
    return (kept + 0x7fff + (kept >> 16 & 1)) | (bits_of(value) & INT32_MIN);
  }

  SENNIT_INLINE static Vec words_of(Vec first, Vec second) {
    return from_bits((rounded(first) >> 16 & 0xffff) | (rounded(second) & -0x10000));
  }

  static float convert(const float* from, int64_t count, Word* words) {
    using Halves = std::int16_t __attribute__((vector_size(sizeof(Vec) / 2)));
    for (int64_t i = 0; i < count; i += lanes) {
      const Vec value = load(from + i, first_lanes(count - i < lanes ? count - i : lanes));
      const Halves halves = __builtin_convertvector(rounded(value) >> 16, Halves);
      __builtin_memcpy(words + i / 2, &halves, sizeof(halves));
    }
    return 1;
  }
};

/// f16 weights: the first half of a vector's words holds one step of depth, and the second half the
/// next.
struct F16Weights : FloatWeights, FloatActivations {
  static constexpr WeightFormat format = WeightFormat::f16;
  static constexpr int parts = 2;

  SENNIT_INLINE static Vec weights(const Word* b, int part, const Word* /*group*/,
                                   bool /*reloads*/) {
    return load_f16(b + part * lanes / 2);
  }
};

/// 8-bit weights: a word holds four steps of depth.
template <bool Vnni>
struct I8Weights : ByteActivations<Vnni ? 128 : 0> {
  using Sum = IntVec;
  static constexpr WeightFormat format = WeightFormat::i8;
  static constexpr int parts = 1;
  static constexpr bool is_vnni = Vnni;
  static constexpr bool has_lane_form = Vnni;
  static constexpr int scratch_registers = 0;

  SENNIT_INLINE static Vec weights(const Word* b, int /*part*/, const Word* /*group*/,
                                   bool /*reloads*/) {
    return load(b);
  }
  SENNIT_INLINE static Sum add_product(Sum sum, auto a, Vec b) {
    if constexpr (Vnni) {
      return vnni_products(sum, a, b);
    } else {
      return add_byte_products(sum, a, b);
    }
  }
};

/// 4-bit weights: a word holds eight codes plus 8: four steps in its low nibbles, and the next four
/// in its high ones. The group's word has its multiplier in both halves.
template <bool Vnni>
struct I4Weights : I8Weights<Vnni> {
  static constexpr WeightFormat format = WeightFormat::i4;
  static constexpr int parts = 2;
  static constexpr int scratch_registers = 5;

  SENNIT_INLINE static Vec weights(const Word* b, int part, const Word* group, bool reloads) {
    using Pairs = std::uint16_t __attribute__((vector_size(sizeof(Vec))));
    using Bytes = std::uint8_t __attribute__((vector_size(sizeof(Vec))));
    // 15 * 17 is below 256, so two bytes are multiplied at once with no carry between them.
    const auto multiplier = reinterpret_cast<Pairs>(load(group));
    const Pairs again = reloads ? reinterpret_cast<Pairs>(load(opaque(group))) : multiplier;
    const Pairs codes = reinterpret_cast<Pairs>(load(b)) >> (4 * part) & 0x0f0f;
    const auto eights = reinterpret_cast<Pairs>(in_register(from_bits(in_all_lanes(0x08080808))));
    return reinterpret_cast<Vec>(reinterpret_cast<Bytes>(codes * again) -
                                 reinterpret_cast<Bytes>(eights * multiplier));
  }
};

template <WeightFormat Format, bool Vnni>
using IntegerWeights =
    std::conditional_t<Format == WeightFormat::i8, I8Weights<Vnni>, I4Weights<Vnni>>;
