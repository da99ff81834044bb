#include "backends/pjrt/hlo/elements.h"

#include <c10/core/ScalarType.h>

#include "support/error.h"

namespace markstep::pjrt {
namespace {

constexpr c10::ScalarType scalar_type(DType dtype) { return static_cast<c10::ScalarType>(dtype); }

static_assert(scalar_type(kU16) == c10::kUInt16 && scalar_type(kU32) == c10::kUInt32 &&
              scalar_type(kU64) == c10::kUInt64 && scalar_type(kComplex64) == c10::kComplexFloat &&
              scalar_type(kComplex128) == c10::kComplexDouble);

constexpr std::pair<c10::ScalarType, std::string_view> kElementNames[] = {
    {c10::kFloat, "f32"},
    {c10::kLong, "i64"},
    {c10::kBool, "i1"},
    {c10::kByte, "ui8"},
    {c10::kInt, "i32"},
    {c10::kUInt32, "ui32"},
    {c10::kUInt64, "ui64"},
    {c10::kBFloat16, "bf16"},
    {c10::kHalf, "f16"},
    {c10::kDouble, "f64"},
    {c10::kChar, "i8"},
    {c10::kShort, "i16"},
    {c10::kUInt16, "ui16"},
    {c10::kComplexFloat, "complex<f32>"},
    {c10::kComplexDouble, "complex<f64>"},
};

}  // namespace

std::string_view element_name(DType dtype) {
  for (const auto& [type, name] : kElementNames) {
    if (type == scalar_type(dtype)) return name;
  }
  return {};
}

DType held_as(DType dtype) {
  if (dtype != DType::kBool && !element_name(dtype).empty()) return dtype;
  for (const c10::ScalarType bits : {c10::kByte, c10::kUInt16, c10::kUInt32, c10::kUInt64}) {
    if (size_of(static_cast<DType>(bits)) == size_of(dtype)) return static_cast<DType>(bits);
  }
  fail(ErrorKind::kNotImplemented, text("a PJRT plugin cannot hold tensors of {}", dtype));
}

bool is_float(DType dtype) { return c10::isFloatingType(scalar_type(dtype)); }

}  // namespace markstep::pjrt
