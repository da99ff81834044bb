// Moves tiles between memory and registers, converting to and from the held type.
#include <bit>

#include "backends/cpu/kernels/loop/registers.h"
#include "backends/cpu/kernels/simd.h"
#include "support/error.h"

namespace markstep::kernels {
namespace {

// A byte that holds a boolean.
enum class Flag : uint8_t {};

// The high half of a float that was rounded before.
struct Half {
  uint16_t bits;

  explicit Half(float value) : bits(std::bit_cast<uint32_t>(value) >> 16) {}
  // NOLINTNEXTLINE(*-explicit-constructor)
  operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

template <class Held, class Stored>
MS_INLINE inline Held held(Stored value) {
  if constexpr (std::is_same_v<Stored, Flag>) {
    return value != Flag{} ? 1 : 0;
  } else {
    return value;
  }
}

template <class Stored, class Held>
void gather(const Patch& patch, std::byte* tile) {
  const auto [data, rows, columns, row_stride, column_stride] = patch;
  Held* __restrict to = reinterpret_cast<Held*>(tile);
  const Stored* __restrict from = reinterpret_cast<const Stored*>(data);
  for (int64_t row = 0; row < rows; ++row, to += columns, from += row_stride) {
    if (column_stride == 0) {
      std::fill_n(to, columns, held<Held>(*from));
    } else if (column_stride == 1) {
      for (int64_t column = 0; column < columns; ++column) to[column] = held<Held>(from[column]);
    } else {
      for (int64_t column = 0; column < columns; ++column) {
        to[column] = held<Held>(from[column * column_stride]);
      }
    }
  }
}

// Results are dense, so their columns are adjacent.
template <class Stored, class Held>
void scatter(const Patch& patch, std::byte* tile) {
  const int64_t columns = patch.columns;
  const Held* __restrict from = reinterpret_cast<const Held*>(tile);
  Stored* __restrict to = reinterpret_cast<Stored*>(patch.data);
  for (int64_t row = patch.rows; row > 0; --row, from += columns, to += patch.row_stride) {
    for (int64_t column = 0; column < columns; ++column) {
      to[column] = static_cast<Stored>(from[column]);
    }
  }
}

std::pair<Transfer, Transfer> transfers(DType dtype) {
  switch (dtype) {
    case DType::kF32:
      return {gather<float, float>, scatter<float, float>};
    case DType::kBF16:
      return {gather<Half, float>, scatter<Half, float>};
    case DType::kBool:
      return {gather<Flag, float>, scatter<uint8_t, float>};
    case DType::kI64:
      return {gather<int64_t, int64_t>, scatter<int64_t, int64_t>};
    case DType::kI32:
      return {gather<int32_t, int64_t>, scatter<int32_t, int64_t>};
    case DType::kU8:
      return {gather<uint8_t, int64_t>, scatter<uint8_t, int64_t>};
    default:
      fail_invariant(__FILE__, __LINE__, text("a loop cannot hold {}", dtype));
  }
}

}  // namespace

Transfer gather_for(DType dtype) { return transfers(dtype).first; }
Transfer scatter_for(DType dtype) { return transfers(dtype).second; }

}  // namespace markstep::kernels
