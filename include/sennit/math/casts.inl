// Kernel text: casts between float32 and other types. Each gives what `convert` gives.

using LaneHalves = std::uint16_t __attribute__((vector_size(sizeof(Vec) / 2)));
using LaneLongs = std::int64_t __attribute__((vector_size(sizeof(Vec) * 2)));

/// Loads `lanes` values of the type `T` as floats.
template <class T>
SENNIT_INLINE Vec load_as_floats(const std::byte* from) {
  if constexpr (sizeof(T) == 1) {
    return to_floats(load_bytes(from));
  } else if constexpr (sizeof(T) == 2) {
    LaneHalves halves;
    __builtin_memcpy(&halves, from, sizeof(halves));
    const IntVec bits = __builtin_convertvector(halves, IntVec);
    if constexpr (std::is_same_v<T, bf16>) return from_bits(bits << 16);
    const Vec not_finite = with_sign_of(from_bits(bits << 13 | 0x7f800000), from_bits(bits << 16));
    return (bits & 0x7c00) == 0x7c00 ? not_finite : load_f16(from);
  } else if constexpr (sizeof(T) == 4) {
    IntVec integers;
    __builtin_memcpy(&integers, from, sizeof(integers));
    return to_floats(integers);
  } else {
    LaneLongs integers;
    __builtin_memcpy(&integers, from, sizeof(integers));
    return __builtin_convertvector(integers, Vec);
  }
}

/// Returns the bits of `x` as f16 or bf16. A tie goes to the even value, and a NaN is made quiet.
template <class T>
SENNIT_INLINE IntVec half_bits(Vec x) {
  const IntVec size = bits_of(magnitude(x));
  const IntVec sign = bits_of(x) >> 16 & 0x8000;
  if constexpr (std::is_same_v<T, bf16>) {
    const IntVec kept = holds_nan(x) ? (size & 0x7fff0000) | 0x400000 : size;
    return sign | (kept + 0x7fff + (kept >> 16 & 1)) >> 16;
  } else {
    const Vec bounded = at_most(magnitude(x), broadcast(65536));
    const IntVec normal = (bits_of(bounded) - (112 << 23) + 0xfff + (size >> 13 & 1)) >> 13;
    // The last place of one half is 2^-24, as is that of a subnormal f16.
    const IntVec subnormal = bits_of(bounded + 0.5F) & 0x7ff;
    const IntVec number = size < (113 << 23) ? subnormal : normal;
    return sign | (holds_nan(x) ? (size >> 13 & 0x3ff) | 0x7e00 : number);
  }
}

/// Stores `x` as `lanes` values of the type `T`.
template <class T>
SENNIT_INLINE void store_as(std::byte* to, Vec x) {
  if constexpr (std::is_same_v<T, bool>) {
    store_low_bytes(to, (x != Vec{}) & 1);
  } else if constexpr (sizeof(T) == 1) {
    store_low_bytes(to, to_integers(x > Vec{} ? at_most(x, broadcast(255)) : Vec{}));
  } else if constexpr (sizeof(T) == 2) {
    const auto halves = __builtin_convertvector(half_bits<T>(x), LaneHalves);
    __builtin_memcpy(to, &halves, sizeof(halves));
  } else {
    const IntVec is_large = bits_of(magnitude(x)) >= 0x4f000000;  // 2^31 or more, or NaN
    const IntVec small = to_integers(is_large ? Vec{} : x);
    if constexpr (sizeof(T) == 4) {
      const IntVec limit = holds_nan(x) ? IntVec{} : (bits_of(x) >> 31) ^ INT32_MAX;
      const IntVec integers = is_large ? limit : small;
      __builtin_memcpy(to, &integers, sizeof(integers));
    } else {
      const auto integers = __builtin_convertvector(small, LaneLongs);
      __builtin_memcpy(to, &integers, sizeof(integers));
      if (!any_lane(is_large)) return;
      for (int lane = 0; lane < lanes; ++lane) {
        const auto one = convert<int64_t>(x[lane]);
        __builtin_memcpy(to + lane * 8, &one, sizeof(one));
      }
    }
  }
}

/// Casts `count` values, a multiple of `lanes`, from `T` to float32, or else from float32 to `T`.
template <class T>
void cast_vectors(bool to_float32, const std::byte* from, std::byte* to, int64_t count) {
  constexpr auto bytes = static_cast<int64_t>(sizeof(T));
  if (to_float32) {
    for (int64_t i = 0; i < count; i += lanes)
      store(reinterpret_cast<float*>(to) + i, load_as_floats<T>(from + i * bytes));
  } else {
    for (int64_t i = 0; i < count; i += lanes)
      store_as<T>(to + i * bytes, load(reinterpret_cast<const float*>(from) + i));
  }
}

inline void cast_values(DataType from_type, const std::byte* from, DataType to_type, std::byte* to,
                        int64_t count) {
  using enum DataType;
  const bool to_float32 = to_type == float32;
  const DataType other = to_float32 ? from_type : to_type;
  const auto cast = other == boolean    ? cast_vectors<bool>
                    : other == uint8    ? cast_vectors<std::uint8_t>
                    : other == float16  ? cast_vectors<f16>
                    : other == bfloat16 ? cast_vectors<bf16>
                    : other == int32    ? cast_vectors<std::int32_t>
                    : other == int64    ? cast_vectors<int64_t>
                                        : nullptr;
  if (cast == nullptr) refuse_function(Function::cast, "for vectors of this type");
  const int64_t rest = count & (lanes - 1);
  const int64_t whole = count - rest;
  cast(to_float32, from, to, whole);
  if (rest == 0) return;
  int64_t last[2][lanes]{};
  const int64_t from_bytes = value_bytes(from_type);
  const int64_t to_bytes = value_bytes(to_type);
  __builtin_memcpy(last[0], from + whole * from_bytes, to_size(rest * from_bytes));
  cast(to_float32, reinterpret_cast<std::byte*>(last[0]), reinterpret_cast<std::byte*>(last[1]),
       lanes);
  __builtin_memcpy(to + whole * to_bytes, last[1], to_size(rest * to_bytes));
}
