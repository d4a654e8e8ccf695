// Kernel text: a target's tables for narrow tensors.

#include <sennit/narrow/block_kernels.inl>
#include <sennit/narrow/codes.inl>
#include <sennit/narrow/epilogue.inl>
#include <sennit/narrow/product.inl>
// These two use the formats of the products.
#include <sennit/narrow/depthwise.inl>
#include <sennit/narrow/winograd.inl>

/// True if `Format` takes a dot product of bytes that has no twin for 16-bit values, as on Arm.
template <class Format>
inline constexpr bool dots_only_bytes = Format::parts == 1 && target_isa == Isa::neon;

template <class Format>
inline constexpr NarrowKernels integer_table{
    target_isa,
    lanes,
    panel_columns,
    1,
    Format::parts,
    pack_strip<Format>,
    stage_pixels<Format>,
    sum_windows<Format>,
    multiply_codes<multiply_panels<Format>, Format::input_shift>,
    convolve_depthwise<Format>,
    {transform_codes, multiply_panels<ShortPairs<Format::parts == 1 && !dots_only_bytes<Format>>>,
     restore_tiles, !dots_only_bytes<Format>}};

#ifdef __x86_64__
#include <sennit/narrow/amx_product.inl>
#include <sennit/narrow/halves.inl>
#endif

template <class Format>
constexpr NarrowKernels with_matrix_unit() {
  NarrowKernels table = integer_table<Format>;
#ifdef __x86_64__
  if constexpr (lanes == amx::side) {
    table.multiply = multiply_codes<multiply_panel_on_amx<Format>>;
    table.has_matrix_unit = true;
  }
#endif
  return table;
}

using VnniCodes = std::conditional_t<may_have_vnni, ByteCodes, WidenedCodes>;
using SdotCodes = std::conditional_t<target_isa == Isa::neon, ShiftedCodes, WidenedCodes>;
inline constexpr NarrowKernels amx_integer_table = with_matrix_unit<VnniCodes>();

constexpr const NarrowKernels* integer_table_for(CodeProducts products) {
  if (products == CodeProducts::widened) return &integer_table<WidenedCodes>;
  if (products == CodeProducts::sdot) return &integer_table<SdotCodes>;
  return products == CodeProducts::vnni ? &integer_table<VnniCodes> : &amx_integer_table;
}
