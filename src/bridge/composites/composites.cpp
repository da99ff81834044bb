#include "bridge/composites/composites.h"

#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/ops/arange_native.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <torch/csrc/autograd/autograd.h>

#include "bridge/registration.h"
#include "bridge/watch.h"
#include "graph/ops/elementwise.h"
#include "graph/ops/indexing.h"

namespace markstep::bridge {
namespace {

using std::optional;

// The CPU's kernel would draw from the CPU's generator.
std::tuple<at::Tensor, at::Tensor> native_dropout(const at::Tensor& input, double chance,
                                                  optional<bool> training) {
  at::Tensor kept = at::empty_like(input, input.options().dtype(c10::kBool));
  if (!training.value_or(true)) return {input.clone(), kept.fill_(true)};
  kept.bernoulli_(1 - chance);
  return {input.mul(kept).mul_(chance == 1 ? 0.0 : 1 / (1 - chance)), kept};
}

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

bool are_plain(at::TensorList tensors) {
  return std::ranges::all_of(tensors, [&](const at::Tensor& each) {
    return each.defined() && each.is_xla() && !at::isTensorSubclassLike(each) &&
           !each.is_nested() && each.numel() != 0 && each.device() == tensors[0].device() &&
           !each.is_neg() && !each._is_zerotensor() && !each._fw_grad(0).defined();
  });
}

bool are_plain_floats(at::TensorList tensors) {
  return are_plain(tensors) && std::ranges::all_of(tensors, [](const at::Tensor& each) {
           return each.scalar_type() == c10::kFloat;
         });
}

TensorList record(std::string_view name, const Lowering& lowering, torch::jit::Stack arguments) {
  watch(name, arguments, arguments.size(), [&] {
    MS_INVARIANT(Call::run(lowering, arguments, arguments.size()), "{} was declined", name);
  });
  TensorList results;
  for (c10::IValue& result : arguments) results.push_back(std::move(result).toTensor());
  return results;
}

TensorList gradients_by_autograd(const TensorList& outputs, const TensorList& slopes,
                                 const TensorList& inputs, bool creates_graph) {
  TensorList wanted, all(inputs.size());
  std::ranges::copy_if(inputs, std::back_inserter(wanted), &at::Tensor::requires_grad);
  const TensorList found =
      torch::autograd::grad(outputs, wanted, slopes, true, creates_graph, true);
  for (size_t index = 0, next = 0; index < inputs.size(); ++index) {
    if (inputs[index].requires_grad()) all[index] = found[next++];
  }
  return all;
}

void register_composites(torch::Library& device, torch::Library& autograd) {
  for (torch::Library* library : {&device, &autograd}) {
    register_attention(*library);
    register_recurrent_layers(*library);
  }
  register_packing(autograd);
  device.impl("native_dropout", native_dropout);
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

}  // namespace markstep::bridge
