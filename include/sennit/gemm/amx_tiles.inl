// Kernel text: the matrix unit's tile and epilogue, which both kinds of panel share.

/// Rounded rows of A, and the slices of depth in which they have values.
struct AmxRows {
  const Word* words;
  int64_t stride;
  bool is_tall;          ///< True if the rows take two tile registers.
  std::uint32_t slices;  ///< A bit for each slice that has values.
};

/// The rows of a panel of B, which are `width` words apart.
struct AmxPanel {
  const Word* words;
  int64_t width;
  /// If the panel's depth is not padded to whole slices, a padded copy of its last slice.
  const Word* padded_slice = nullptr;
  int64_t padded_word = -1;  ///< The word of depth at which that slice starts.
};

/// Sums up to 32 rows by the 32 columns of a panel from `left`. The sums' rows are as wide as the
/// panel. Registers 0 to 3 hold sums, 4 and 5 hold A, and 6 and 7 hold B.
SENNIT_INLINE void multiply_square(const AmxRows& a, const AmxPanel& panel, int64_t left,
                                   float* sums, PrefetchWalk& walk) {
  const int64_t width = panel.width;
  const bool is_wide = width - left > amx::side;
  sums += left;
  amx::clear<0>();
  amx::clear<1>();
  amx::clear<2>();
  amx::clear<3>();
  for (std::uint32_t slices = a.slices; slices != 0; slices &= slices - 1) {
    const int64_t word = __builtin_ctz(slices) * amx::side;
    const Word* b = word == panel.padded_word ? panel.padded_slice : panel.words + word * width;
    amx::load<4>(a.words + word, a.stride);
    amx::stream<6>(b + left, width);
    amx::add_product<0, 4, 6>();
    if (is_wide) {
      amx::stream<7>(b + left + amx::side, width);
      amx::add_product<1, 4, 7>();
    }
    if (a.is_tall) {
      amx::load<5>(a.words + amx::side * a.stride + word, a.stride);
      amx::add_product<2, 5, 6>();
      if (is_wide) amx::add_product<3, 5, 7>();
    }
    for (const auto end = walk.address + walk.step; walk.address < end;
         walk.address += cache_line_bytes)
      prefetch(walk.address);
  }
  amx::store<0>(sums, width);
  if (is_wide) amx::store<1>(sums + amx::side, width);
  if (a.is_tall) amx::store<2>(sums + amx::side * width, width);
  if (a.is_tall && is_wide) amx::store<3>(sums + amx::side * (width + 1), width);
}

/// Adds the bias and the addend to a panel's sums, applies the activation, and stores them in C.
SENNIT_INLINE void finish_panel(const float* sums, int64_t width, const Product& product,
                                Range rows, int64_t column) {
  const int64_t count = product.columns - column < width ? product.columns - column : width;
  const Product copy = product;  // a copy, which the stores cannot alias
  for (int64_t r = rows.begin; r < rows.end; ++r, sums += width) {
    const float* addend = copy.addend.base;
    if (addend != nullptr) addend += copy.addend.offsets[r] + column;
    float* to = copy.c.base + copy.c.offsets[r] + column;
    for (int64_t i = 0; i < count; i += lanes) {
      const Vec bias = copy.bias != nullptr ? load(copy.bias + column + i) : Vec{};
      finish(load(sums + i) + bias, addend != nullptr ? addend + i : nullptr, to + i,
             count - i < lanes ? count - i : lanes, copy.activation);
    }
  }
}
