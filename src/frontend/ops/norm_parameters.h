// The rules that eager's batch, layer and group norms share.
#pragma once

#include "frontend/lowering/call.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/views.h"

namespace markstep::frontend {

// A weight, a bias or a statistic.
using NormParameter = std::optional<Tensor>;

// The dtype of the parameters and of the statistics that the norm saves, if the parameters are
// valid. They all have `shape`, and share the input's dtype or, beside a 16-bit input, float32.
inline std::optional<DType> parameter_dtype(
    const Tensor& input, const Dims& shape,
    std::initializer_list<const NormParameter*> parameters) {
  std::optional<DType> shared;
  for (const NormParameter* each : parameters) {
    if (!*each) continue;
    if (!shared) shared = (*each)->dtype();
    if ((*each)->dtype() != *shared || (*each)->shape() != shape) return std::nullopt;
  }
  const DType dtype = shared.value_or(input.dtype());
  const bool suits_input = dtype == input.dtype() || dtype == opmath_dtype(input.dtype());
  return is_floating(input.dtype()) && suits_input ? std::optional(dtype) : std::nullopt;
}

inline bool has_type(const Tensor& tensor, DType dtype, const Dims& shape) {
  return tensor.dtype() == dtype && tensor.shape() == shape;
}

// These two give no value for a parameter that is absent.
inline Value value_if_present(const NormParameter& parameter) {
  return parameter ? parameter->value() : Value{};
}
inline Value along_channels(const NormParameter& parameter, const Tensor& input) {
  return parameter ? along_axis(parameter->value(), 1, input.rank()) : Value{};
}

// A saved statistic or a parameter's gradient, which was computed in the `opmath_dtype`.
inline Result rounded_result(Value value, DType dtype, const Dims& shape) {
  return contiguous(reshape(cast(value, dtype), shape));
}

// What a backward op returns, given the input's gradient and the node's other two results.
inline Outcome wanted_gradients(const Dims& wanted, Result input_grad, const Values& all,
                                DType dtype, const Dims& shape) {
  Outcome outcome = give(wanted[0] != 0 ? std::move(input_grad) : Result{});
  for (size_t index = 1; index < wanted.size(); ++index)
    outcome->push_back(wanted[index] != 0 ? rounded_result(all[index], dtype, shape) : Result{});
  return outcome;
}

}  // namespace markstep::frontend
