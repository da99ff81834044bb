// The order in which a loop visits a rectangle of its iteration space.
#pragma once

#include <algorithm>
#include <numeric>

#include "backends/cpu/kernels/loop/space.h"

namespace markstep::kernels {

// A band is a stack of tiles, which a reduction adds up in floats.
struct Tiling {
  int64_t rows, columns, band_rows;
};

// Calls `pass.run_tile` for each tile, and `pass.end_band` after each band. `offsets` is as for
// `Space::for_each_slab`.
template <class Pass>
void for_each_tile(const Space& space, const Rectangle& area, const Tiling& tiling,
                   Addresses operands, int64_t* offsets, Pass& pass) {
  space.for_each_slab(area, offsets, [&](int64_t first, int64_t last) {
    for (int64_t band = first; band < last; band += tiling.band_rows) {
      const int64_t band_end = std::min(band + tiling.band_rows, last);
      for (int64_t column = area.first_column; column < area.last_column;
           column += tiling.columns) {
        const int64_t columns = std::min(tiling.columns, area.last_column - column);
        for (int64_t row = band; row < band_end; row += tiling.rows)
          pass.run_tile(operands, row, column, std::min(tiling.rows, band_end - row), columns);
        pass.end_band();
      }
    }
  });
}

// At most `most` rows of this width. A few are dropped if the rest are then whole vectors.
inline int64_t rows_of_whole_vectors(int64_t most, int64_t width) {
  const int64_t whole = MARKSTEP_LANES / std::gcd<int64_t>(MARKSTEP_LANES, width);
  return most > whole ? most - most % whole : most;
}

}  // namespace markstep::kernels
