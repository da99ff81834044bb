#include <ATen/ops/arange_native.h>
#include <ATen/ops/empty.h>

#include "frontend/autograd/overrides.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/indexing.h"

namespace markstep::frontend {
namespace {

using std::optional;

Outcome count_into(Call& call, const Indices& result, const Number& start, const Number& step) {
  const Value counts = emit(call.graph(), Iota{result.shape()[0]});
  return give(result.write(
      mul_add(counts, call.scalar(step, DType::kI64), call.scalar(start, DType::kI64))));
}

// Positions are counted anew for each length of a sequence, which must not cut the graph.
at::Tensor arange(const at::Scalar& start, const at::Scalar& end, const at::Scalar& step,
                  optional<c10::ScalarType> dtype, optional<c10::Layout> layout,
                  optional<c10::Device> device, optional<bool> pin) {
  const auto is_small = [](const at::Scalar& number) {
    return number.type() == c10::kLong && number.toLong() == static_cast<int32_t>(number.toLong());
  };
  if (!is_small(start) || !is_small(end) || !is_small(step) || step.toLong() <= 0 ||
      end.toLong() <= start.toLong() || dtype.value_or(c10::kLong) != c10::kLong) {
    return at::native::arange(start, end, step, dtype, layout, device, pin);
  }
  const int64_t count = ceil_div(end.toLong() - start.toLong(), step.toLong());
  return record(
      "aten::arange", lowering_of(count_into),
      {at::empty({count}, c10::kLong, layout, device, pin, std::nullopt), start, step})[0];
}

}  // namespace

void register_arange(torch::Library& device) {
  device.impl("arange.start_step", arange);
  device.impl("arange.start",
              [](const at::Scalar& start, const at::Scalar& end, optional<c10::ScalarType> dtype,
                 optional<c10::Layout> layout, optional<c10::Device> place,
                 optional<bool> pin) { return arange(start, end, 1, dtype, layout, place, pin); });
  device.impl("arange",
              [](const at::Scalar& end, optional<c10::ScalarType> dtype,
                 optional<c10::Layout> layout, optional<c10::Device> place,
                 optional<bool> pin) { return arange(0, end, 1, dtype, layout, place, pin); });
}

}  // namespace markstep::frontend
