// Packs operands of any dtype. They are widened, rounded or paired on the way, so no converted
// copy of them goes through memory.
#include "backends/cpu/kernels/gemm/pack.h"

namespace markstep::kernels {
namespace {

constexpr int64_t kRowsAhead = 16, kColumnsAhead = 2;

MS_INLINE inline Vec load_operand(Elements from, int64_t at, int64_t lanes, DType dtype) {
  const Vec value = load_widened(from, at, lanes);
  return from.dtype == dtype ? value : rounded(value, dtype);
}

// Rounds both to bfloat16. Pairs are multiplied with their denormals as zero, so it may drop those.
MS_INLINE inline Vec paired(Vec first, Vec second) {
#ifdef __AVX512BF16__
  // The conversion puts all of the first before all of the second.
  constexpr auto kInterleaving = []<int... kLane>(std::integer_sequence<int, kLane...>) {
    return IntVec{(kLane | (kLanes + kLane) << 16)...};
  }(std::make_integer_sequence<int, kLanes>());
  const auto halves = std::bit_cast<__m512i>(_mm512_cvtne2ps_pbh(second, first));
  return std::bit_cast<Vec>(
      _mm512_permutexvar_epi16(std::bit_cast<__m512i>(kInterleaving), halves));
#else
  return std::bit_cast<Vec>(std::bit_cast<WordVec>(rounded(first, DType::kBF16)) >> 16 |
                            std::bit_cast<WordVec>(rounded(second, DType::kBF16)));
#endif
}

// `load(row, at, lanes)` gives a part of a row.
template <class Load>
MS_INLINE inline void pack_by_rows(const Precision& precision, DType b_dtype, int64_t rows,
                                   int64_t columns, float* to, int64_t to_stride, Load load) {
  if (precision.multiplies_pairs) {
    for (int64_t row = 0; row < rows; row += 2, to += to_stride) {
      for_each_vector(columns, [&](int64_t at, int64_t lanes) MS_INLINE {
        store(to + at,
              paired(load(row, at, lanes), row + 1 < rows ? load(row + 1, at, lanes) : Vec{}));
      });
    }
    return;
  }
  const DType rounding = b_dtype == precision.dtype ? DType::kF32 : precision.dtype;
  for (int64_t row = 0; row < rows; ++row, to += to_stride) {
    for_each_vector(columns, [&](int64_t at, int64_t lanes) MS_INLINE {
      store(to + at, rounded(load(row, at, lanes), rounding));
    });
  }
}

void pack_row_major(const TypedMatrix b, const Precision precision, int64_t rows, int64_t columns,
                    float* to, int64_t to_stride) {
  const int64_t ahead = kRowsAhead * b.row_stride;
  pack_by_rows(precision, b.elements.dtype, rows, columns, to, to_stride,
               [&](int64_t row, int64_t at, int64_t lanes) MS_INLINE {
                 const Elements from = b.row(row);
                 __builtin_prefetch(from.data + (at + ahead) * from.element_bytes());
                 return load_widened(from, at, lanes);
               });
}

void pack_scattered(const TypedMatrix& b, const Precision& precision, int64_t rows, int64_t columns,
                    float* to, int64_t to_stride) {
  const int64_t bytes = b.elements.element_bytes();
  pack_by_rows(precision, b.elements.dtype, rows, columns, to, to_stride,
               [&](int64_t row, int64_t at, int64_t lanes) {
                 float gathered[kLanes] = {};
                 const Elements adjacent(gathered, b.elements.dtype), from = b.row(row);
                 for (int64_t lane = 0; lane < lanes; ++lane) {
                   std::memcpy((adjacent + lane).data, (from + (at + lane) * b.column_stride).data,
                               bytes);
                 }
                 return load_widened(adjacent, 0, kLanes);
               });
}

// A column becomes words in L1 first, and those are then transposed as floats are.
void pack_column_major(const TypedMatrix& b, const Precision& precision, int64_t rows,
                       int64_t columns, float* to, int64_t to_stride) {
  constexpr int64_t kPieceColumns = 16, kPieceWords = 256, kStride = kPieceWords + kLineFloats;
  alignas(kAlignment) float piece[kPieceColumns * kStride];
  const int64_t piece_rows = kPieceWords * precision.elements_per_word();
  for (int64_t column = 0; column < columns; column += kPieceColumns) {
    const int64_t width = std::min(kPieceColumns, columns - column);
    for (int64_t row = 0; row < rows; row += piece_rows) {
      const int64_t height = std::min(piece_rows, rows - row);
      for (int64_t at = 0; at < width; ++at) {
        // The hardware would find each column's run too late.
        const Elements later = b.from(row, column + at + kColumnsAhead).elements;
        for (int64_t byte = 0; byte < height * later.element_bytes(); byte += kAlignment)
          __builtin_prefetch(later.data + byte);
        pack_run(b.from(row, column + at).elements, precision, height, piece + at * kStride);
      }
      pack_rows({piece, 1, kStride}, precision.words(height), width,
                to + precision.words(row) * to_stride + column, to_stride);
    }
  }
}

}  // namespace

void pack_run(Elements from, const Precision& precision, int64_t count, float* to) {
  const DType dtype = precision.dtype;
  if (!precision.multiplies_pairs) {
    return for_each_vector(count, [&](int64_t at, int64_t lanes) MS_INLINE {
      store(to + at, load_operand(from, at, lanes, dtype), lanes);
    });
  }
  const Elements halves(to, DType::kBF16);
  if (from.dtype == DType::kBF16) {
    std::memcpy(to, from.data, 2 * count);
  } else {
    for_each_vector(count, [&](int64_t at, int64_t lanes) MS_INLINE {
#ifdef __AVX512BF16__
      const auto bits = _mm512_cvtneps_pbh(load(from.floats() + at, lanes));
      store_half_words(halves.data + 2 * at, std::bit_cast<HalfWordVec>(bits), lanes);
#else
      store_rounded(halves, at, load(from.floats() + at, lanes), lanes);
#endif
    });
  }
  if (count % 2 != 0) std::memset((halves + count).data, 0, 2);
}

void pack_words(const TypedMatrix& b, const Precision& precision, int64_t rows, int64_t columns,
                float* to, int64_t to_stride) {
  const bool has_all_rows = b.picked_rows == nullptr;
  if (precision.is_float32() && has_all_rows) {
    return pack_rows({b.elements.floats(), b.row_stride, b.column_stride}, rows, columns, to,
                     to_stride);
  }
  if (b.column_stride == 1) return pack_row_major(b, precision, rows, columns, to, to_stride);
  if (b.row_stride != 1 || !has_all_rows)
    return pack_scattered(b, precision, rows, columns, to, to_stride);
  const bool is_words_already = precision.multiplies_pairs && b.elements.dtype == DType::kBF16 &&
                                rows % 2 == 0 && b.column_stride % 2 == 0 &&
                                reinterpret_cast<uintptr_t>(b.elements.data) % sizeof(float) == 0;
  if (!is_words_already) return pack_column_major(b, precision, rows, columns, to, to_stride);
  pack_rows({b.elements.floats(), 1, b.column_stride / 2}, rows / 2, columns, to, to_stride);
}

}  // namespace markstep::kernels
