#pragma once

// `Pack` and `Unpack`: small unsigned codes, stored without gaps in words of 8 or 32 bits.

#include <algorithm>
#include <bit>
#include <cstdint>
#include <span>
#include <string_view>

#include <sennit/math/walk.hpp>
#include <sennit/plan/site.hpp>

namespace sennit::detail {

/// Each `group` codes are the digits of one number in the base `radix`, the lowest first. The
/// numbers follow one another in the words, from the lowest bit on.
struct CodeFormat {
  std::uint64_t radix = 2;
  int64_t group = 1;
  std::uint64_t limit = 2;  ///< radix^group, which every number is below.

  [[nodiscard]] int bits() const { return 64 - std::countl_zero(limit - 1); }
  [[nodiscard]] Extent words_for(Extent codes, DataType word) const {
    return ceil_div(ceil_div(codes, group) * bits(), 8 * value_bytes(word));
  }
};

/// The words of one line along an axis, as a stream of bits that is either read or written.
class BitStream {
 public:
  BitStream(std::byte* first, int64_t word_bytes, int64_t step)
      : first_(first), step_(step), word_bits_(static_cast<int>(8 * word_bytes)) {}

  /// Reads up to 63 bits.
  std::uint64_t read(int bits) {
    std::uint64_t number = 0;
    for (int done = 0; done < bits;) {
      if (held_ == 0) load();
      const int count = std::min(bits - done, held_);
      number |= (word_ & ((std::uint64_t{1} << count) - 1)) << done;
      word_ >>= count;
      held_ -= count;
      done += count;
    }
    return number;
  }

  /// Writes a number of up to 63 bits.
  void write(std::uint64_t number, int bits) {
    while (bits > 0) {
      const int count = std::min(bits, word_bits_ - held_);
      word_ |= number << held_;
      number >>= count;
      held_ += count;
      bits -= count;
      if (held_ == word_bits_) flush();
    }
  }

  /// Stores the word that is being written, with zeros for the bits that it lacks.
  void flush() {
    if (held_ == 0) return;
    if (word_bits_ == 8) {
      first_[next_] = static_cast<std::byte>(word_);
    } else {
      reinterpret_cast<std::uint32_t*>(first_)[next_] = static_cast<std::uint32_t>(word_);
    }
    next_ += step_;
    word_ = 0;
    held_ = 0;
  }

 private:
  void load() {
    word_ = word_bits_ == 8 ? static_cast<std::uint8_t>(first_[next_])
                            : reinterpret_cast<const std::uint32_t*>(first_)[next_];
    next_ += step_;
    held_ = word_bits_;
  }

  std::byte* first_;
  int64_t step_;
  int word_bits_;
  int64_t next_ = 0;
  std::uint64_t word_ = 0;
  int held_ = 0;  ///< The number of bits in `word_`.
};

/// Packs uint8 codes into words along an axis, or unpacks them.
struct CodePacking final : Primitive {
  static constexpr std::string_view kind = "code packing";
  CodeFormat format;
  std::size_t axis;
  bool unpacks;

  CodePacking(const CodeFormat& how, std::size_t along, bool is_reverse)
      : Primitive(kind), format(how), axis(along), unpacks(is_reverse) {}

  bool identify(Key& key) const override {
    key.add(format.radix, format.group, axis, unpacks);
    return true;
  }

  [[nodiscard]] std::unique_ptr<Operation> make_kernel(const KernelSite& /*site*/) const override {
    return operation_from([step = *this](const StepShapes& shapes) {
      const Strided& codes = step.unpacks ? shapes.outputs[0] : shapes.inputs[0];
      const Strided& words = step.unpacks ? shapes.inputs[0] : shapes.outputs[0];
      return Bound{step.format,
                   step.unpacks,
                   codes.shape,
                   codes.shape[step.axis],
                   words.shape[step.axis],
                   size_of(std::span{codes.shape}.subspan(step.axis + 1)),
                   value_bytes(words.type)};
    });
  }

 private:
  struct Bound {
    CodeFormat format;
    bool unpacks = false;
    Dims shape{};       ///< The shape of the codes.
    int64_t codes = 0;  ///< The number of codes in a line.
    int64_t words = 0;
    int64_t inner = 0;
    int64_t word_bytes = 0;

    void run(Context& context, const Operands& operands) const {
      const int64_t lines = size_of(shape) / codes;
      const int64_t tiles = std::min(lines, ceil_div(lines * codes, 8192));
      run_tiles(context, tiles, 20 * lines * codes, [&, this](int64_t tile) {
        const Range mine = share(lines, tiles, tile);
        for (int64_t line = mine.begin; line < mine.end; ++line) {
          const auto first = [&](int64_t extent) {
            return line / inner * extent * inner + line % inner;
          };
          BitStream stream{operands.addresses[unpacks ? 0 : 1] + first(words) * word_bytes,
                           word_bytes, inner};
          unpacks ? unpack(stream, operands.at<std::uint8_t>(1), first(codes))
                  : pack(operands.at<std::uint8_t>(0), first(codes), stream);
        }
      });
    }

    void pack(const std::uint8_t* values, int64_t first, BitStream& stream) const {
      for (int64_t start = 0; start < codes; start += format.group) {
        std::uint64_t number = 0;
        for (int64_t i = std::min(start + format.group, codes); i-- > start;) {
          const std::uint64_t code = values[first + i * inner];
          if (code >= format.radix) refuse("the code at ", code, first + i * inner, format.radix);
          number = number * format.radix + code;
        }
        stream.write(number, format.bits());
      }
      stream.flush();
    }

    void unpack(BitStream& stream, std::uint8_t* values, int64_t first) const {
      for (int64_t start = 0; start < codes; start += format.group) {
        std::uint64_t number = stream.read(format.bits());
        if (number >= format.limit)
          refuse("the packed group for the output at ", number, first + start * inner,
                 format.limit);
        const int64_t last = std::min(start + format.group, codes) - 1;
        for (int64_t i = start; i <= last; ++i) {
          // The last digit of a whole group, and so each plain code, needs no division.
          const std::uint64_t rest = i == start + format.group - 1 ? 0 : number / format.radix;
          values[first + i * inner] = static_cast<std::uint8_t>(number - rest * format.radix);
          number = rest;
        }
      }
    }

    [[noreturn, gnu::cold]] void refuse(const char* subject, std::uint64_t value, int64_t offset,
                                        std::uint64_t limit) const {
      fail({subject, {place_in(shape, offset)}, " is ", value, ", but must be below ", limit, "."});
    }
  };
};

namespace rules {

inline CodeFormat code_format(const Site& site) {
  if (site.given("bits") == site.given("radix") || site.given("radix") != site.given("group_size"))
    fail({"it needs either bits, or both radix and group_size."});
  const auto bounded = [&](const char* name, int64_t least, int64_t most) {
    const int64_t value = site.integer(name);
    if (value < least || value > most)
      fail({name, " is ", value, ", but must be from ", least, " to ", most, "."});
    return value;
  };
  const int64_t radix =
      site.given("bits") ? int64_t{1} << bounded("bits", 1, 8) : bounded("radix", 2, 256);
  const int64_t group = site.given("bits") ? 1 : bounded("group_size", 1, 62);
  int64_t limit = 1;
  for (int64_t i = 0; i < group; ++i) {
    if (limit > INT64_MAX / radix)
      fail({"radix^group_size is ", radix, "^", group, ", but must be below 2^63."});
    limit *= radix;
  }
  return {static_cast<std::uint64_t>(radix), group, static_cast<std::uint64_t>(limit)};
}

inline void pack(Site& site) {
  const Id x = site.in(0);
  if (site.type(x) != DataType::uint8)
    fail({"input 0 is ", to_string(site.type(x)), ", but must be uint8."});
  const CodeFormat format = code_format(site);
  const DataType word =
      type_from_onnx(site.integer("output_type", onnx_code(DataType::uint8))).value();
  Extents shape = site.shape(x);
  const std::size_t axis = Site::axis(site.integer("axis", -1), shape.size());
  shape[axis] = format.words_for(shape[axis], word);
  site.give(site.emit(CodePacking{format, axis, false}, {x}, {word, shape}, {{1, site.size(x)}}));
}

inline void unpack(Site& site) {
  const Id x = site.in(0);
  const DataType word = site.type(x);
  if (word != DataType::uint8 && word != DataType::uint32)
    fail({"input 0 is ", to_string(word), ", but must be uint8 or uint32."});
  const CodeFormat format = code_format(site);
  Extents shape = site.shape(x);
  const std::size_t axis = Site::axis(site.integer("axis", -1), shape.size());
  site.require_scalar(1);
  const Extent count = site.extents(1)[0];
  if (count < 0 || count > max_values) fail({"count is ", count, ", but must be from 0 to 2^48."});
  if (format.words_for(count, word) != shape[axis])
    fail({count, " codes take ", format.words_for(count, word), " words, but axis ", axis, " of ",
          shape, " has ", shape[axis], "."});
  shape[axis] = count;
  site.give(site.emit(CodePacking{format, axis, true}, {x}, {DataType::uint8, shape},
                      {{8, site.size(x)}}));
}

}  // namespace rules
}  // namespace sennit::detail

namespace sennit::detail::operators {

inline constexpr Choices word_type_codes{
    .integers = {onnx_code(DataType::uint8), onnx_code(DataType::uint32)}};
inline constexpr AttributeSchemas code_attributes{{"axis"}, {"bits"}, {"radix"}, {"group_size"}};

inline constexpr Operator Pack{
    .name = "Pack",
    .rule = rules::pack,
    .attributes = extended(code_attributes, {{"output_type", &word_type_codes}})};
inline constexpr Operator Unpack{
    .name = "Unpack", .rule = rules::unpack, .inputs = 2, .attributes = code_attributes};

}  // namespace sennit::detail::operators
