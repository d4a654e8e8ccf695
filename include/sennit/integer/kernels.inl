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

using VnniCodes = std::conditional_t<may_have_vnni, ByteCodes, WidenedCodes>;
inline constexpr const IntegerKernels* integer_tables[2]{&integer_table<WidenedCodes>,
                                                         &integer_table<VnniCodes>};
