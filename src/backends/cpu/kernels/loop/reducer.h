// Adds tiles up. Floats take at most a band of tiles each, and doubles the rest, so the error does
// not grow with the length. For moments the floats hold differences from a sample: the sum of
// squares then does not cancel when the mean dwarfs the spread.
#pragma once

#include <cstdint>

#include "backends/cpu/kernels/loop/space.h"

namespace markstep::kernels {

inline constexpr int64_t kBandTiles = 64;

class Reducer {
 public:
  static Reducer* for_each_reduction(const Space& space, const Totals* totals,
                                     int64_t tile_elements, Scratch& scratch);

  // `totals` is where the tile's first element belongs.
  void add(const float* tile, int64_t rows, int64_t columns, double* totals);
  // The same for rows that are `stride` apart. A reducer takes all its tiles in one of the two
  // ways.
  void add_rows(const float* tile, int64_t stride, int64_t rows, int64_t columns, double* totals);
  // Ends a band: tiles of the same columns, all as tall as the first but maybe the last.
  void flush();

 private:
  // The strides are those of the result. With `squares`, each total has the sum of squares behind
  // it at that distance.
  Reducer(int64_t row_stride, int64_t column_stride, int64_t squares, int64_t tile_elements,
          Scratch& scratch);

  void start_band(const float* tile, int64_t count);
  template <bool kHasSquares>
  void add_to_columns(const float* tile, int64_t stride, int64_t rows, int64_t columns);
  void add_down_columns(const float* tile, int64_t count);
  void add_run(const float* run, int64_t count, double* total) const;

  int64_t row_stride_, column_stride_, squares_;
  float *sums_ = nullptr, *shifts_ = nullptr, *square_sums_ = nullptr;
  double* totals_ = nullptr;
  int64_t tiles_ = 0, columns_ = 0, first_count_ = 0, last_count_ = 0;
};

}  // namespace markstep::kernels
