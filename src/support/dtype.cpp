#include "support/dtype.h"

#include <c10/core/ScalarType.h>

#include "support/format.h"

namespace markstep {
namespace {

constexpr c10::ScalarType to_torch(DType dtype) { return static_cast<c10::ScalarType>(dtype); }

static_assert(to_torch(DType::kU8) == c10::kByte && to_torch(DType::kI64) == c10::kLong &&
              to_torch(DType::kF16) == c10::kHalf && to_torch(DType::kF64) == c10::kDouble &&
              to_torch(DType::kC32) == c10::kComplexHalf &&
              to_torch(DType::kC128) == c10::kComplexDouble &&
              to_torch(DType::kBool) == c10::kBool && to_torch(DType::kBF16) == c10::kBFloat16 &&
              to_torch(DType::kU16) == c10::kUInt16 && to_torch(DType::kU64) == c10::kUInt64);

}  // namespace

int64_t size_of(DType dtype) { return static_cast<int64_t>(c10::elementSize(to_torch(dtype))); }

std::string to_string(DType dtype) {
  const int64_t bits = 8 * size_of(dtype);
  if (dtype == DType::kBool) return "bool";
  if (dtype == DType::kBF16) return "bf16";
  if (is_floating(dtype)) return text("f{}", bits);
  if (is_complex(dtype)) return text("c{}", bits);
  if (is_integer(dtype)) return text("{}{}", is_unsigned(dtype) ? 'u' : 'i', bits);
  return c10::toString(to_torch(dtype));
}

}  // namespace markstep
