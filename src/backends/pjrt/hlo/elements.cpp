#include "backends/pjrt/hlo/elements.h"

#include <utility>

#include "support/error.h"

namespace markstep::pjrt {
namespace {

constexpr std::pair<DType, std::string_view> kElementNames[] = {
    {DType::kF32, "f32"},
    {DType::kI64, "i64"},
    {DType::kBool, "i1"},
    {DType::kU8, "ui8"},
    {DType::kI32, "i32"},
    {DType::kU32, "ui32"},
    {DType::kU64, "ui64"},
    {DType::kBF16, "bf16"},
    {DType::kF16, "f16"},
    {DType::kF64, "f64"},
    {DType::kI8, "i8"},
    {DType::kI16, "i16"},
    {DType::kU16, "ui16"},
    {DType::kC64, "complex<f32>"},
    {DType::kC128, "complex<f64>"},
};

}  // namespace

std::string_view element_name(DType dtype) {
  for (const auto& [each, name] : kElementNames) {
    if (each == dtype) return name;
  }
  return {};
}

DType held_as(DType dtype) {
  if (dtype != DType::kBool && !element_name(dtype).empty()) return dtype;
  for (const DType bits : {DType::kU8, DType::kU16, DType::kU32, DType::kU64}) {
    if (size_of(bits) == size_of(dtype)) return bits;
  }
  fail(ErrorKind::kNotImplemented, text("a PJRT plugin cannot hold tensors of {}", dtype));
}

}  // namespace markstep::pjrt
