#include "backends/cpu/kernels/loop/reducer.h"

#include "backends/cpu/kernels/simd.h"

namespace markstep::kernels {
namespace {

template <class Term>
MS_INLINE inline float sum_of(const float* run, int64_t count, Term term) {
  constexpr int kChains = 4;
  Vec chains[kChains] = {};
  int64_t at = 0;
  for (; at + int64_t{kChains} * kLanes <= count; at += int64_t{kChains} * kLanes) {
    unrolled<kChains>([&](auto i) MS_INLINE { chains[i] += term(load(run + at + i * kLanes)); });
  }
  for (; at + kLanes <= count; at += kLanes) chains[0] += term(load(run + at));
  float sum = lane_sum((chains[0] + chains[1]) + (chains[2] + chains[3]));
  for (; at < count; ++at) sum += term(run[at]);
  return sum;
}

// An infinite shift would turn an infinite mean into NaN.
template <class T>
MS_INLINE inline T finite_or_zero(T value) {
  return value - value == 0 ? value : T{};  // NOLINT(misc-redundant-expression)
}

}  // namespace

Reducer::Reducer(int64_t row_stride, int64_t column_stride, int64_t squares, int64_t tile_elements,
                 Scratch& scratch)
    : row_stride_(row_stride), column_stride_(column_stride), squares_(squares) {
  if (row_stride != 0 || column_stride != 1) return;
  sums_ = scratch.take<float>(tile_elements + kLanes);
  if (squares == 0) return;
  shifts_ = scratch.take<float>(tile_elements + kLanes);
  square_sums_ = scratch.take<float>(tile_elements + kLanes);
}

Reducer* Reducer::for_each_reduction(const Space& space, const Totals* totals,
                                     int64_t tile_elements, Scratch& scratch) {
  auto* all = scratch.take<Reducer>(std::ssize(space.reductions));
  for (size_t index = 0; index < space.reductions.size(); ++index) {
    const Space::Addressing& result = space.operands[space.reductions[index].operand];
    new (all + index) Reducer(result.row_stride, result.column_stride, totals[index].squares,
                              tile_elements, scratch);
  }
  return all;
}

void Reducer::add_rows(const float* tile, int64_t stride, int64_t rows, int64_t columns,
                       double* totals) {
  if (sums_ == nullptr) {
    for (int64_t row = 0; row < rows; ++row)
      add(tile + row * stride, 1, columns, totals + row * row_stride_);
    return;
  }
  if (tiles_ == 0) start_band(tile, columns);
  totals_ = totals;
  last_count_ = columns_ = columns;
  tiles_ += rows;
  shifts_ == nullptr ? add_to_columns<false>(tile, stride, rows, columns)
                     : add_to_columns<true>(tile, stride, rows, columns);
}

template <bool kHasSquares>
void Reducer::add_to_columns(const float* tile, int64_t stride, int64_t rows, int64_t columns) {
  constexpr int kMostVectors = kHasSquares ? 4 : 6;
  float *const all_sums = sums_, *const all_shifts = shifts_, *const all_squares = square_sums_;
  const auto add_vectors = [=](auto count, int64_t at, int64_t lanes) MS_INLINE {
    constexpr int kCount = count;
    Vec sums[kCount], shifts[kCount], squares[kCount];
    unrolled<kCount>([&](auto v) MS_INLINE {
      sums[v] = load(all_sums + at + v * kLanes);
      shifts[v] = kHasSquares ? load(all_shifts + at + v * kLanes) : Vec{};
      squares[v] = kHasSquares ? load(all_squares + at + v * kLanes) : Vec{};
    });
    const float* row = tile + at;
    for (int64_t left = rows; left > 0; --left, row += stride) {
      unrolled<kCount>([&](auto v) MS_INLINE {
        const Vec difference = load(row + v * kLanes, lanes) - shifts[v];
        sums[v] += difference;
        squares[v] += difference * difference;
        // The next tile, since going down columns leaves the hardware no stream to follow.
        if (kHasSquares && v * kLanes % kLineFloats == 0)
          __builtin_prefetch(row + rows * stride + v * kLanes);
      });
    }
    unrolled<kCount>([&](auto v) MS_INLINE {
      store(all_sums + at + v * kLanes, sums[v]);
      if (kHasSquares) store(all_squares + at + v * kLanes, squares[v]);
    });
  };
  int64_t at = 0;
  for (; at + int64_t{kMostVectors} * kLanes <= columns; at += int64_t{kMostVectors} * kLanes) {
    add_vectors(std::integral_constant<int, kMostVectors>(), at, kLanes);
  }
  with_constant<kMostVectors - 1>((columns - at) / kLanes,
                                  [&](auto count) MS_INLINE { add_vectors(count, at, kLanes); });
  const int64_t rest = columns % kLanes;
  if (rest != 0) add_vectors(std::integral_constant<int, 1>(), columns - rest, rest);
}

void Reducer::add(const float* tile, int64_t rows, int64_t columns, double* totals) {
  if (sums_ != nullptr) {
    totals_ = totals;
    columns_ = columns;
    add_down_columns(tile, rows * columns);
  } else if (column_stride_ == 0 && row_stride_ == 0) {
    add_run(tile, rows * columns, totals);
  } else if (column_stride_ == 0) {
    for (int64_t row = 0; row < rows; ++row) {
      add_run(tile + row * columns, columns, totals + row * row_stride_);
    }
  } else {
    for (int64_t row = 0; row < rows; ++row, tile += columns, totals += row_stride_) {
      for (int64_t column = 0; column < columns; ++column) {
        const double value = tile[column];
        totals[column * column_stride_] += value;
        if (squares_ != 0) totals[column * column_stride_ + squares_] += value * value;
      }
    }
  }
}

void Reducer::add_run(const float* run, int64_t count, double* total) const {
  if (squares_ == 0) {
    *total += sum_of(run, count, [](auto x) { return x; });
    return;
  }
  const auto length = static_cast<double>(count);
  const float center = finite_or_zero(sum_of(run, count, [](auto x) { return x; }) / count);
  const double rest = sum_of(run, count, [&](auto x) { return x - center; });
  const double spread = sum_of(run, count, [&](auto x) { return (x - center) * (x - center); });
  total[0] += rest + length * center;
  total[squares_] += spread + center * (2 * rest + length * center);
}

void Reducer::start_band(const float* tile, int64_t count) {
  float *sums = sums_, *shifts = shifts_, *square_sums = square_sums_;
  first_count_ = count;
  for_each_vector(count, [&](int64_t at, int64_t lanes) MS_INLINE {
    store(sums + at, Vec{});
    if (shifts == nullptr) return;
    store(shifts + at, finite_or_zero(load(tile + at, lanes)));
    store(square_sums + at, Vec{});
  });
}

void Reducer::add_down_columns(const float* tile, int64_t count) {
  float *sums = sums_, *shifts = shifts_, *square_sums = square_sums_;
  if (tiles_++ == 0) start_band(tile, count);
  last_count_ = count;
  if (shifts == nullptr) {
    for_each_vector(count, [&](int64_t at, int64_t lanes) MS_INLINE {
      store(sums + at, load(sums + at) + load(tile + at, lanes));
    });
    return;
  }
  for_each_vector(count, [&](int64_t at, int64_t lanes) MS_INLINE {
    const Vec difference = load(tile + at, lanes) - load(shifts + at, lanes);
    store(sums + at, load(sums + at) + difference);
    store(square_sums + at, load(square_sums + at) + difference * difference);
  });
}

void Reducer::flush() {
  if (tiles_ == 0) return;
  double* __restrict totals = totals_;
  double* __restrict squares = totals_ + squares_;
  const int64_t columns = columns_;
  for (int64_t first = 0; first < first_count_; first += columns) {
    const float* sums = sums_ + first;
    if (shifts_ == nullptr) {
      for (int64_t column = 0; column < columns; ++column) totals[column] += sums[column];
      continue;
    }
    const auto length = static_cast<double>(first < last_count_ ? tiles_ : tiles_ - 1);
    const float *shifts = shifts_ + first, *square_sums = square_sums_ + first;
    for (int64_t column = 0; column < columns; ++column) {
      const double shift = shifts[column], rest = sums[column];
      totals[column] += rest + length * shift;
      squares[column] += square_sums[column] + shift * (2 * rest + length * shift);
    }
  }
  tiles_ = 0;
}

}  // namespace markstep::kernels
