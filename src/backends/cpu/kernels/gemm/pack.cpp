#include "backends/cpu/kernels/gemm/pack.h"

#include "backends/cpu/kernels/gemm/tile.h"

namespace markstep::kernels {
namespace {

using Quad = float __attribute__((vector_size(16)));

// The hardware does not follow short runs that lie far apart.
constexpr int64_t kRunsAhead = 4, kFloatsAhead = 2 * kLineFloats;

MS_INLINE inline void prefetch_run(const float* run, int64_t length) {
  for (int64_t at = 0; at < length; at += kLineFloats) __builtin_prefetch(run + at);
}

// Transposes each 4 x 4 square of `in`, which has one or two side by side.
template <class Floats>
MS_INLINE inline void store_transposed(const Floats (&in)[4], float* to, int64_t to_stride) {
  constexpr int kCount = sizeof(Floats) / sizeof(float);
  const auto interleaved = [](auto run, auto half, Floats a, Floats b) MS_INLINE {
    return [&]<int... kAt>(std::integer_sequence<int, kAt...>) MS_INLINE {
      return shuffled<(kAt / 4 * 4 + 2 * half + (run == 1 ? kAt % 4 / 2 : kAt % 2) +
                       kAt / run % 2 * kCount)...>(a, b);
    }(std::make_integer_sequence<int, kCount>());
  };
  unrolled<4>([&](auto i) MS_INLINE {
    constexpr std::integral_constant<int, 1> kOnes;
    constexpr std::integral_constant<int, 2> kPairs;
    constexpr std::integral_constant<int, i / 2> kFirst;
    constexpr std::integral_constant<int, i % 2> kSecond;
    const Floats out = interleaved(kPairs, kSecond, interleaved(kOnes, kFirst, in[0], in[1]),
                                   interleaved(kOnes, kFirst, in[2], in[3]));
    std::memcpy(to + i * to_stride, &out, sizeof out);
  });
}

MS_INLINE inline Quad load_quad(const float* from) {
  Quad quad;
  std::memcpy(&quad, from, sizeof quad);
  return quad;
}

// Four elements of each of `kRuns` runs become four rows.
template <int kRuns>
MS_INLINE inline void transpose_runs(const float* from, int64_t from_stride, float* to,
                                     int64_t to_stride) {
#ifdef __AVX2__
  if constexpr (kRuns == 8) {
    __m256 in[4];
    unrolled<4>([&](auto i) MS_INLINE {
      in[i] = _mm256_loadu2_m128(from + (i + 4) * from_stride, from + i * from_stride);
    });
    return store_transposed(in, to, to_stride);
  }
#endif
  for (int run = 0; run < kRuns; run += 4, from += 4 * from_stride) {
    Quad in[4];
    unrolled<4>([&](auto i) MS_INLINE { in[i] = load_quad(from + i * from_stride); });
    store_transposed(in, to + run, to_stride);
  }
}

void copy_elements(const StridedMatrix& from, int64_t rows, int64_t columns, float* to,
                   int64_t to_stride) {
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      to[row * to_stride + column] = *from.from(row, column).data;
    }
  }
}

}  // namespace

void for_each_panel_slice(ThreadPool& workers, int64_t panels, int64_t depth, int64_t row_elements,
                          c10::function_ref<void(int64_t, int64_t, int64_t)> body) {
  const int64_t slices = ceil_div(depth, kSliceRows);
  for_each_range(workers, panels * slices, std::min(depth, kSliceRows) * row_elements,
                 [&](int64_t first, int64_t last) {
                   for (int64_t panel = first / slices; panel * slices < last; ++panel) {
                     body(panel, std::max<int64_t>(first - panel * slices, 0) * kSliceRows,
                          std::min((last - panel * slices) * kSliceRows, depth));
                   }
                 });
}

void pack_rows(const StridedMatrix& b, int64_t rows, int64_t columns, float* to,
               int64_t to_stride) {
  if (b.column_stride == 1) {
    const float* from = b.data;
    const int64_t from_stride = b.row_stride;
    for (; rows > 0; --rows, from += from_stride, to += to_stride) {
      prefetch_run(from + kRunsAhead * from_stride, columns);
      for_each_vector(columns, [&](int64_t at, int64_t lanes)
                                   MS_INLINE { store(to + at, load(from + at, lanes)); });
    }
    return;
  }
  for (int64_t row = 0; row < rows && columns % kLanes != 0; ++row) {
    store(to + row * to_stride + columns - columns % kLanes, Vec{});
  }
  copy_rows(b, rows, columns, to, to_stride);
}

void copy_rows(const StridedMatrix& b, int64_t rows, int64_t columns, float* to,
               int64_t to_stride) {
  const int64_t quad_rows = b.row_stride == 1 ? rows - rows % 4 : 0;
  const int64_t quad_columns = columns - columns % 4;
  // Rows that lie a power of two apart evict each other from the cache, so we finish one cache line
  // of each before we go on.
  for (int64_t first = 0; first < quad_rows; first += kLineFloats) {
    const auto copy_lines = [&](auto count, int64_t column) MS_INLINE {
      unrolled<count()>([&](auto i) MS_INLINE {
        __builtin_prefetch(b.from(first + kFloatsAhead, column + i).data);
      });
      for (int64_t row = first; row < std::min(first + kLineFloats, quad_rows); row += 4) {
        transpose_runs<count()>(b.from(row, column).data, b.column_stride,
                                to + row * to_stride + column, to_stride);
      }
    };
    int64_t column = 0;
    for (; column + 8 <= quad_columns; column += 8)
      copy_lines(std::integral_constant<int, 8>(), column);
    if (column < quad_columns) copy_lines(std::integral_constant<int, 4>(), column);
  }
  copy_elements(b.from(0, quad_columns), quad_rows, columns - quad_columns, to + quad_columns,
                to_stride);
  copy_elements(b.from(quad_rows, 0), rows - quad_rows, columns, to + quad_rows * to_stride,
                to_stride);
}

void pack_tiles(const StridedMatrix& a, int64_t rows, int64_t columns, float* to,
                int64_t tile_stride) {
  const int64_t whole_tiles = a.row_stride == 1 ? rows / kTileRows : 0;
  for (int64_t column = 0; column < columns && whole_tiles != 0; ++column) {
    const float* from = a.from(0, column).data;
    prefetch_run(from + kRunsAhead * a.column_stride, rows);
    float* tile = to + column * kTileRows;
    for (int64_t left = whole_tiles; left > 0; --left, from += kTileRows, tile += tile_stride) {
      std::memcpy(tile, from, kTileRows * sizeof(float));
    }
  }
  for (int64_t row = whole_tiles * kTileRows; row < rows; row += kTileRows) {
    const StridedMatrix transposed{a.from(row, 0).data, a.column_stride, a.row_stride};
    with_constant<kTileRows>(std::min<int64_t>(kTileRows, rows - row), [&](auto count) {
      float* tile = to + row / kTileRows * tile_stride;
      for (int64_t column = 0; column < columns; ++column, tile += kTileRows) {
        unrolled<decltype(count)::value>(
            [&](auto i) MS_INLINE { tile[i] = *transposed.from(column, i).data; });
      }
    });
  }
}

}  // namespace markstep::kernels
