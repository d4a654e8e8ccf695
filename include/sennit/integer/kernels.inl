// Kernel text: a target's tables for quantised tensors.

#include <sennit/integer/block_kernels.inl>
#include <sennit/integer/codes.inl>
#include <sennit/integer/epilogue.inl>
#include <sennit/integer/product.inl>
// These two use the formats of the products.
#include <sennit/integer/depthwise.inl>
#include <sennit/integer/winograd.inl>

template <class Format>
inline constexpr IntegerKernels integer_table{
    target_isa,
    lanes,
    panel_columns,
    Format::parts,
    pack_strip<Format>,
    stage_pixels<Format>,
    sum_windows<Format>,
    multiply_codes<multiply_panels<Format>>,
    convolve_depthwise<Format>,
    {transform_codes, multiply_panels<ShortPairs<Format::parts == 1>>, restore_tiles}};

#ifdef __x86_64__
#include <sennit/integer/amx_product.inl>
#endif

template <class Format>
constexpr IntegerKernels with_matrix_unit() {
  IntegerKernels table = integer_table<Format>;
#ifdef __x86_64__
  if constexpr (lanes == amx::side) {
    table.multiply = multiply_codes<multiply_panel_on_amx<Format>>;
    table.has_matrix_unit = true;
  }
#endif
  return table;
}

using VnniCodes = std::conditional_t<may_have_vnni, ByteCodes, WidenedCodes>;
inline constexpr IntegerKernels amx_integer_table = with_matrix_unit<VnniCodes>();

constexpr const IntegerKernels* integer_table_for(CodeProducts products) {
  if (products == CodeProducts::widened) return &integer_table<WidenedCodes>;
  return products == CodeProducts::vnni ? &integer_table<VnniCodes> : &amx_integer_table;
}
