// A whole B, packed once, for a kernel that multiplies many small blocks of rows by it.
#pragma once

#include "backends/cpu/kernels/gemm/pack.h"
#include "backends/cpu/kernels/gemm/tile.h"

namespace markstep::kernels {

class Panels {
 public:
  static constexpr int64_t kWidth = int64_t{kTileVectors} * kLanes;

  Panels(int64_t depth, int64_t columns, Scratch& scratch, const Precision& precision = {})
      : precision_(precision),
        depth_(depth),
        columns_(columns),
        data_(scratch.take<float>(precision.words(depth) * round_up(columns, kLanes))) {}

  void pack(const TypedMatrix& b) const {
    for (int64_t panel = 0; panel < count(); ++panel) pack_slice(b, panel, 0, depth_);
  }

  // Packs several matrices of one shape, on all threads. `source(i)` is the B of `all[i]`.
  template <class Source>
  static void pack_all(std::span<const Panels> all, Source source, ThreadPool& workers) {
    const int64_t each = all[0].count();
    for_each_panel_slice(
        workers, std::ssize(all) * each, all[0].depth_, std::min(kWidth, all[0].columns_),
        [&](int64_t panel, int64_t first, int64_t last) {
          all[panel / each].pack_slice(source(panel / each), panel % each, first, last);
        });
  }

  // Computes the panels that hold columns [first, last), over the first `depth` of B's rows.
  // `first` is a multiple of `kWidth`.
  void multiply(const float* a, RowGroup rows, int64_t depth, float* c, int64_t first, int64_t last,
                bool accumulate = false) const {
    const Segment segment{0, 0, depth};
    rows.segments = {&segment, 1};
    multiply(a, rows, c, first, last, accumulate);
  }

  // The same, over the rows' own segments. A holds words.
  void multiply(const float* a, const RowGroup& rows, float* c, int64_t first, int64_t last,
                bool accumulate = false) const {
    for (; first < last; first += kWidth) {
      multiply_rows(a, rows, data_ + first * precision_.words(depth_),
                    {c + first, std::min(kWidth, columns_ - first), accumulate},
                    precision_.multiplies_pairs);
    }
  }

 private:
  int64_t count() const { return ceil_div(columns_, kWidth); }

  void pack_slice(const TypedMatrix& b, int64_t panel, int64_t first, int64_t last) const {
    const int64_t column = panel * kWidth, columns = std::min(kWidth, columns_ - column);
    const int64_t width = round_up(columns, kLanes);
    pack_words(b.from(first, column), precision_, last - first, columns,
               data_ + column * precision_.words(depth_) + precision_.words(first) * width, width);
  }

  Precision precision_;
  int64_t depth_, columns_;
  float* data_;
};

// The offsets of evenly spaced rows.
inline const int64_t* spaced_rows(int64_t count, int64_t stride, Scratch& scratch) {
  auto* rows = scratch.take<int64_t>(count);
  for (int64_t row = 0; row < count; ++row) rows[row] = row * stride;
  return rows;
}

}  // namespace markstep::kernels
