// The activation functions of `torch.nn.functional`, and their backward ops.
#include <numbers>

#include "frontend/lowering/pointwise.h"
#include "frontend/lowering/pointwise_strides.h"
#include "ir/ops/movement.h"
#include "ir/ops/views.h"

namespace markstep::frontend {
namespace {

constexpr double kRootHalf = std::numbers::sqrt2 / 2;
constexpr double kRootTwoOverPi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr double kGeluCubic = 0.044715;

// Most of these ops have several steps, and take tensors of one dtype.
constexpr unsigned kActivation = kSameDType | kInOpmath;

Value gelu_tanh(Value x) { return tanh(kRootTwoOverPi * mul_add(square(x) * x, kGeluCubic, x)); }

Value gelu(Value x, std::string_view approximation) {
  if (approximation == "none") return x * 0.5 * (1 + erf(x * kRootHalf));
  return approximation == "tanh" ? x * 0.5 * (1 + gelu_tanh(x)) : Value();
}

Value gelu_backward(Value grad, Value x, std::string_view approximation) {
  if (approximation == "none") {
    const Value density = exp(square(x) * -0.5) * (kRootTwoOverPi / 2);
    return grad * mul_add(x, density, mul_add(erf(x * kRootHalf), 0.5, 0.5));
  }
  if (approximation != "tanh") return {};
  const Value t = gelu_tanh(x);
  const Value slope = mul_add(square(x), 3 * kGeluCubic * kRootTwoOverPi, kRootTwoOverPi);
  return grad * 0.5 * mul_add(x * (1 - square(t)), slope, 1 + t);
}

Value silu_backward(Value grad, Value x) {
  const Value gate = sigmoid(x);
  return grad * gate * mul_add(x, 1 - gate, 1);
}

Value sigmoid_backward(Value grad, Value y) {
  y = conj(y);
  return grad * (1 - y) * y;
}

Value tanh_backward(Value grad, Value y) {
  y = conj(y);
  return grad * mul_add(-y, y, 1);
}

Value mish_gate(Value x) { return tanh(log1p(exp(x))); }

Value mish_backward(Value grad, Value x) {
  const Value gate = mish_gate(x);
  return grad * mul_add(x * sigmoid(x), 1 - square(gate), gate);
}

Value softplus(Value x, const Factor& beta, const Factor& threshold) {
  const Value scale = beta.value(), scaled = x * scale;
  return where(scaled > threshold.value(), x, log1p(exp(scaled)) / scale);
}

Value softplus_backward(Value grad, Value x, const Factor& beta, const Factor& threshold) {
  const Value scaled = x * beta.value(), power = exp(scaled);
  return where(scaled > threshold.value(), grad, grad * power / (power + 1));
}

// The second result is what the backward op takes as its `buffer`.
std::pair<Value, Value> log_sigmoid(Value x) {
  const Value decay = exp(-abs(x));
  return {at_most(x, 0) - log1p(decay), decay};
}

Value log_sigmoid_backward(Value grad, Value x, Value decay) {
  const Value share = decay / (1 + decay);
  return where(x < 0, 1 - share, share) * grad;
}

// How far below zero an ELU levels off.
Value elu_depth(const Factor& alpha, const Factor& scale) {
  return alpha.value_of({DType::kF32, alpha.number().real * scale.number().real});
}

Value elu(Value x, const Factor& alpha, const Factor& scale, const Factor& input_scale) {
  return where(x < 0, expm1(x * input_scale.value()) * elu_depth(alpha, scale), x * scale.value());
}

// `x` is the forward op's input, or its result if that op ran in place.
Value elu_backward(Value grad, const Factor& alpha, const Factor& scale, const Factor& input_scale,
                   bool is_result, Value x) {
  if (is_result && alpha.number().real < 0) return {};
  const Value depth = elu_depth(alpha, scale), rate = input_scale.value();
  const Value height = is_result ? x + depth : depth * exp(x * rate);
  return where(x <= 0, grad * rate * height, grad * scale.value());
}

Value leaky_relu_backward(Value grad, Value x, const Factor& slope, bool is_result) {
  return is_result && slope.number().real < 0 ? Value() : where(x > 0, grad, grad * slope.value());
}

// The weight's gradient has the input's shape here. Autograd sums it.
std::pair<Value, Value> prelu_backward(Value grad, Value x, Value weight) {
  const Value is_positive = x > 0;
  return {where(is_positive, grad, weight * grad), where(is_positive, 0, x * grad)};
}

// Eager compares a 16-bit float with a limit that it has not rounded.
Value unrounded(const Factor& limit, Value x) { return limit.value_in(opmath_dtype(x.dtype())); }

Value hardtanh_backward(Value grad, Value x, const Factor& least, const Factor& most) {
  const Value wide = in_opmath(x), is_below = wide <= unrounded(least, x);
  return where(either(is_below, wide >= unrounded(most, x)), 0, grad);
}

Value hard_gate(Value x) { return clamp(x + 3, 0, 6); }

Value softshrink(Value x, const Factor& lambda) {
  if (!(lambda.number().real >= 0 && lambda.number().fits(x.dtype()))) return {};
  const Value width = lambda.value();
  return where(abs(x) <= width, 0, x - copysign(width, x));
}

Value shrink_backward(Value grad, Value x, const Factor& lambda) {
  return where(abs(x) <= lambda.value(), 0, grad);
}

// The axis that a GLU halves, if eager takes these arguments.
std::optional<int64_t> glu_axis(const Tensor& self, int64_t dim) {
  const auto axis = axis_of(dim, self.rank());
  return axis && is_floating(self.dtype()) && self.shape()[*axis] % 2 == 0 ? axis : std::nullopt;
}

std::pair<Value, Value> glu_halves(const Tensor& self, int64_t axis) {
  const Value x = self.value();
  const int64_t half = self.shape()[axis] / 2;
  return {in_opmath(narrow(x, axis, 0, half)), in_opmath(narrow(x, axis, half, half))};
}

Outcome lower_glu(Call& /*call*/, const Tensor& self, int64_t dim) {
  const auto axis = glu_axis(self, dim);
  if (!axis) return kDecline;
  const auto [signal, control] = glu_halves(self, *axis);
  const Value y = cast(signal * sigmoid(control), self.dtype());
  // Eager runs a pointwise kernel on the halves, which are views with the input's strides.
  return give(Result{y, same_shape_strides(y.shape(), {&self.strides(), 1})});
}

Outcome lower_glu_backward(Call& /*call*/, const Tensor& grad, const Tensor& self, int64_t dim) {
  const DType dtype = self.dtype();
  const auto axis = glu_axis(self, dim);
  if (!axis || grad.dtype() != dtype) return kDecline;
  Dims half_shape = self.shape();
  half_shape[*axis] /= 2;
  if (grad.shape() != half_shape) return kDecline;
  const auto [signal, control] = glu_halves(self, *axis);
  // Eager stores the gate, and so rounds it to a 16-bit dtype.
  const Value gate = in_opmath(cast(sigmoid(control), dtype)), wide = in_opmath(grad.value());
  const Values parts = {cast(gate * wide, dtype), cast((1 - gate) * gate * signal * wide, dtype)};
  return give(contiguous(concat(parts, *axis)));
}

void add_smooth_activations(Lowerings& ops) {
  using enum Takes;
  add_pointwise(ops, {"sigmoid_backward"}, kInexact, sigmoid_backward, kActivation);
  add_pointwise(ops, {"tanh_backward"}, kInexact, tanh_backward, kActivation);
  add_pointwise(ops, {"silu"}, kInexact, [](Value x) { return x * sigmoid(x); }, kActivation);
  add_pointwise(ops, {"silu_backward"}, kFloats, silu_backward, kActivation);
  add_pointwise(ops, {"gelu"}, kFloats, gelu, kActivation);
  add_pointwise(ops, {"gelu_backward"}, kFloats, gelu_backward, kActivation);
  add_pointwise(ops, {"mish"}, kFloats, [](Value x) { return x * mish_gate(x); }, kActivation);
  add_pointwise(ops, {"mish_backward"}, kFloats, mish_backward, kActivation);
  add_pointwise(ops, {"softplus"}, kFloats, softplus, kActivation);
  add_pointwise(ops, {"softplus_backward"}, kFloats, softplus_backward, kActivation);
  add_pointwise(ops, {"elu"}, kFloats, elu, kActivation);
  add_pointwise(ops, {"elu_backward"}, kFloats, elu_backward, kActivation);
  add_pointwise(ops, {"log_sigmoid_forward"}, kFloats, log_sigmoid,
                kActivation | kContiguousResult);
  add_pointwise(ops, {"log_sigmoid_backward"}, kFloats, log_sigmoid_backward,
                kActivation | kResultLikeFirst);
  ops.add("glu", lower_glu);
  ops.add("glu_backward", lower_glu_backward);
}

void add_piecewise_activations(Lowerings& ops) {
  using enum Takes;
  add_pointwise(ops, {"relu"}, kReals | kWideUnsigned, [](Value x) { return at_least(x, 0); });
  add_pointwise(ops, {"threshold"}, kReals, [](Value x, const Factor& edge, const Factor& filler) {
    return where(in_opmath(x) <= unrounded(edge, x), filler.value(), x);
  });
  add_pointwise(
      ops, {"threshold_backward"}, kReals,
      [](Value grad, Value x, const Factor& edge) {
        return where(in_opmath(x) <= unrounded(edge, x), 0, grad);
      },
      kSameDType | kFirstComesLast);
  add_pointwise(
      ops, {"leaky_relu"}, kFloats,
      [](Value x, const Factor& slope) { return where(x > 0, x, x * slope.value()); }, kActivation);
  add_pointwise(ops, {"leaky_relu_backward"}, kFloats, leaky_relu_backward,
                kActivation | kFirstComesLast);
  add_pointwise(
      ops, {"_prelu_kernel"}, kFloats,
      [](Value x, Value weight) { return where(x > 0, x, weight * x); },
      kSameDType | kResultLikeFirst);
  add_pointwise(ops, {"_prelu_kernel_backward"}, kFloats, prelu_backward,
                kSameDType | kFirstComesLast);
  add_pointwise(ops, {"hardtanh_backward"}, kFloats, hardtanh_backward, kSameDType);
  add_pointwise(
      ops, {"hardsigmoid"}, kFloats, [](Value x) { return hard_gate(x) / 6; }, kActivation);
  // Eager rounds the sixth to float32 even for float64 tensors.
  add_pointwise(
      ops, {"hardsigmoid_backward"}, kFloats,
      [](Value grad, Value x) { return where(both(x > -3, x < 3), grad * double{1.0F / 6}, 0); },
      kActivation);
  add_pointwise(
      ops, {"hardswish"}, kFloats, [](Value x) { return x * hard_gate(x) / 6; }, kActivation);
  add_pointwise(
      ops, {"hardswish_backward"}, kFloats,
      [](Value grad, Value x) {
        return where(x <= -3, 0, where(x < 3, grad * (x / 3 + 0.5), grad));
      },
      kActivation);
  add_pointwise(ops, {"hardshrink"}, kFloats,
                [](Value x, const Factor& lambda) { return shrink_backward(x, x, lambda); });
  add_pointwise(ops, {"softshrink"}, kFloats, softshrink);
  add_pointwise(ops, {"hardshrink_backward", "softshrink_backward"}, kFloats, shrink_backward,
                kSameDType);
}

}  // namespace

const Family kActivationsFamily([](Lowerings& ops) {
  add_smooth_activations(ops);
  add_piecewise_activations(ops);
});

}  // namespace markstep::frontend
