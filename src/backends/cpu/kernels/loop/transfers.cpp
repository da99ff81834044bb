// Moves tiles between memory and registers, converting to and from the held type.
#include <bit>
#include <cstring>

#include "backends/cpu/kernels/loop/registers.h"
#include "backends/cpu/kernels/math.h"
#include "support/error.h"

namespace markstep::kernels {
namespace {

// A byte that holds a boolean.
enum class Flag : uint8_t {};

// A bfloat16 is the high half of a float. A cast has rounded it already, so a store only truncates.
struct BFloat16Bits {
  uint16_t bits;

  explicit BFloat16Bits(float value) : bits(std::bit_cast<uint32_t>(value) >> 16) {}
  // NOLINTNEXTLINE(*-explicit-constructor)
  operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

// The bits of a complex number.
template <class Part>
struct PartBits {
  Part real, imaginary;

  template <class Other>
  operator PartBits<Other>() const {  // NOLINT(*-explicit-constructor)
    return {static_cast<Other>(real), static_cast<Other>(imaginary)};
  }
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

template <class Held, math::Lanes (*kConvert)(math::Lanes)>
void convert_tile(const Patch& patch, std::byte* tile) {
  constexpr int64_t kParts = sizeof(Held) / sizeof(uint32_t);  // NOLINT(*-sizeof-expression)
  auto* lanes = reinterpret_cast<float*>(tile);
  for_each_vector(patch.rows * patch.columns * kParts, [&](int64_t at, int64_t count) MS_INLINE {
    store(lanes + at, kConvert(load(lanes + at, count)).value, count);
  });
}

template <class Stored, class Held = Stored>
constexpr std::pair<Transfer, Transfer> kTransfers{gather<Stored, Held>, scatter<Stored, Held>};

// The bits of each float16 move to a lane of their own, and are converted there. Nothing reads a
// tile after its store, so the store may convert it in place too.
template <class Stored, class Held>
std::pair<Transfer, Transfer> float16_transfers() {
  return {[](const Patch& patch, std::byte* tile) {
            gather<Stored, Held>(patch, tile);
            convert_tile<Held, math::unpack_f16>(patch, tile);
          },
          [](const Patch& patch, std::byte* tile) {
            convert_tile<Held, math::pack_f16>(patch, tile);
            scatter<Stored, Held>(patch, tile);
          }};
}

std::pair<Transfer, Transfer> transfers(DType dtype) {
  switch (dtype) {
      // clang-format off
    case DType::kBool: return {gather<Flag, float>, scatter<uint8_t, float>};
    case DType::kF32: return kTransfers<float>;
    case DType::kBF16: return kTransfers<BFloat16Bits, float>;
    case DType::kF16: return float16_transfers<uint16_t, uint32_t>();
    case DType::kC32: return float16_transfers<PartBits<uint16_t>, PartBits<uint32_t>>();
    case DType::kI8: return kTransfers<int8_t, int64_t>;
    case DType::kI16: return kTransfers<int16_t, int64_t>;
    case DType::kI32: return kTransfers<int32_t, int64_t>;
    case DType::kU8: return kTransfers<uint8_t, int64_t>;
    case DType::kU16: return kTransfers<uint16_t, int64_t>;
    case DType::kU32: return kTransfers<uint32_t, int64_t>;
    case DType::kI64: case DType::kU64: case DType::kF64: case DType::kC64:
      return kTransfers<int64_t>;
    case DType::kC128: return kTransfers<PartBits<int64_t>>;
      // clang-format on
  }
  fail_invariant(__FILE__, __LINE__, text("a loop cannot hold {}", dtype));
}

// The inner loop goes along a row.
template <int64_t kBytes>
void copy_elements(Patch from, Patch to) {
  for (int64_t row = 0; row < from.rows; ++row) {
    const std::byte* source = from.data + row * from.row_stride * kBytes;
    std::byte* target = to.data + row * to.row_stride * kBytes;
    if (from.column_stride == 1 && to.column_stride == 1) {
      std::memcpy(target, source, from.columns * kBytes);
      continue;
    }
#pragma GCC unroll 4
    for (int64_t column = 0; column < from.columns; ++column) {
      std::memcpy(target, opaque(source), kBytes);
      source += from.column_stride * kBytes;
      target += to.column_stride * kBytes;
    }
  }
}

Patch transposed(const Patch& patch) {
  return {patch.data, patch.columns, patch.rows, patch.column_stride, patch.row_stride};
}

}  // namespace

void copy_patch(const Patch& from, const Patch& to, int64_t element_bytes) {
  // Going down the columns reads a transposed operand in order, and makes narrow rows a long loop.
  constexpr int64_t kNarrow = 8;
  const bool goes_down = from.rows >= kNarrow && (from.columns < kNarrow ||
                                                  (from.row_stride == 1 && from.column_stride > 1));
  constexpr void (*kCopies[])(Patch, Patch) = {copy_elements<1>, copy_elements<2>, copy_elements<4>,
                                               copy_elements<8>, copy_elements<16>};
  kCopies[std::countr_zero(static_cast<uint64_t>(element_bytes))](
      goes_down ? transposed(from) : from, goes_down ? transposed(to) : to);
}

Transfer gather_for(DType dtype) { return transfers(dtype).first; }
Transfer scatter_for(DType dtype) { return transfers(dtype).second; }

}  // namespace markstep::kernels
