// Kernel text: the target's tables for fitted panels of floats.

SENNIT_INLINE void multiply_words(const HeightKernels* kernels, const Product& product,
                                  PrefetchWalk& walk) {
  const int64_t vectors = ceil_div(product.columns, lanes);
  const int64_t last_vectors = odd_panel_vectors(vectors, panel_vectors);
  const int64_t whole_columns = (vectors - last_vectors) * lanes;
  if (whole_columns > 0)
    multiply_columns(kernels, product, {0, whole_columns}, panel_vectors, walk);
  if (last_vectors > 0) {
    multiply_columns(kernels, product, {whole_columns, product.columns}, last_vectors, walk);
  }
}

inline void multiply(const Product& product) {
  PrefetchWalk walk = walk_for(product, product.b_depth);
  multiply_words(tile_kernels<FloatWeights>, product, walk);
}

inline constexpr GemmKernels gemm_table{.isa = target_isa,
                                        .lanes = lanes,
                                        .masks_are_free = masks_are_free,
                                        .panels = Panels::fitted,
                                        .panel_columns = panel_columns,
                                        .multiply = &multiply,
                                        .finish_row = &finish_row};

/// Returns the table of a kernel that multiplies rows of floats by bf16 weights.
constexpr GemmKernels bf16_table(void (*kernel)(const Product&), double depth_cost,
                                 int64_t slice_words) {
  GemmKernels table = gemm_table;
  table.format = WeightFormat::bf16;
  table.per_word = 2;
  table.a_words = 2;
  table.slice_words = slice_words;
  table.depth_cost = depth_cost;
  table.multiply = kernel;
  return table;
}

#include <sennit/gemm/rounded_product.inl>

#ifdef __x86_64__
#include <sennit/gemm/amx_product.inl>
#endif
