// Draws whole numbers and permutations. `randint` makes an empty tensor and calls `random_`.
#include "frontend/lowering/lowering.h"
#include "ir/ops/indexing.h"
#include "ir/ops/random.h"
#include "ir/ops/sort.h"

namespace markstep::frontend {
namespace {

struct WholeRange {
  int64_t least, most;
};

// The range in which the dtype holds every whole number, as far as an i64 can say.
std::optional<WholeRange> exact_range_of(DType dtype) {
  const auto around_zero = [](int bits) {
    return WholeRange{-(int64_t{1} << bits), int64_t{1} << bits};
  };
  switch (dtype) {
      // clang-format off
    case DType::kBool: return WholeRange{0, 1};
    case DType::kBF16: return around_zero(8);
    case DType::kF16: return around_zero(11);
    case DType::kF32: return around_zero(24);
    case DType::kF64: return around_zero(53);
    case DType::kU64: return WholeRange{0, INT64_MAX};
    default: break;
      // clang-format on
  }
  if (!is_integer(dtype)) return std::nullopt;
  const int64_t most = INT64_MAX >> (64 - 8 * size_of(dtype) - (is_unsigned(dtype) ? 1 : 0));
  return WholeRange{is_unsigned(dtype) ? 0 : -most - 1, most};
}

// With no `to`, it draws up to the end of the dtype's range.
Outcome lower_random_between(Call& call, const Tensor& self, int64_t from,
                             std::optional<int64_t> to, Randomness randomness) {
  const auto range = exact_range_of(self.dtype());
  if (!range || !self.is_writable() || from < range->least ||
      (to ? from >= *to || *to - 1 > range->most : from >= range->most)) {
    return kDecline;
  }
  // As in eager, the remainder's bias is the count over the number of words. Four bytes keep that
  // below 2^-24 for the dtypes of one byte, which are those of images and masks.
  const DType word = size_of(self.dtype()) == 1 ? DType::kU32 : DType::kU64;
  const auto scalar = [&](uint64_t bits) {
    return call.scalar({DType::kI64, 0, static_cast<int64_t>(bits)}, word);
  };
  const uint64_t count =
      static_cast<uint64_t>(to ? *to - 1 : range->most) - static_cast<uint64_t>(from) + 1;
  Value drawn = emit(RandomBits{word, self.shape()}, {call.key(randomness)});
  // A count of 0 has wrapped around, and stands for all of int64.
  if (count != 0) drawn = fmod(drawn, scalar(count));
  const Value shifted = drawn + scalar(from);
  const DType signed_word = word == DType::kU32 ? DType::kI32 : DType::kI64;
  return give(self.write(cast(cast(shifted, signed_word), self.dtype())));
}

Outcome lower_random_below(Call& call, const Tensor& self, int64_t to, Randomness randomness) {
  return lower_random_between(call, self, 0, to, randomness);
}

Outcome lower_random_(Call& call, const Tensor& self, Randomness randomness) {
  if (self.dtype() == DType::kBool) return lower_random_below(call, self, 2, randomness);
  return lower_random_between(call, self, 0, std::nullopt, randomness);
}

// The order of random keys is a uniform permutation as long as no two are equal. With 64 bits, one
// permutation of a million in 30 million has such a pair.
Outcome lower_randperm(Call& call, int64_t count, Randomness randomness, const AnyTensor& out) {
  const auto range = exact_range_of(out.dtype());
  if (!range || count <= 0 || count - 1 > range->most || out.dtype() == DType::kBool ||
      is_wide_unsigned(out.dtype())) {
    return kDecline;
  }
  const Value keys = emit(RandomBits{DType::kU64, {count}}, {call.key(randomness)});
  return give(contiguous(cast(emit(Sort{0}, {cast(keys, DType::kI64)}).next(), out.dtype())));
}

}  // namespace

const Family kRandomIntegersFamily([](Lowerings& ops) {
  ops.add("random_", lower_random_);
  ops.add("random_.to", lower_random_below);
  ops.add("random_.from", lower_random_between);
  ops.add("randperm.generator_out", lower_randperm);
});

}  // namespace markstep::frontend
