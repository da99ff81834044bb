#include <numbers>

#include "frontend/lowering/pointwise.h"

namespace markstep::frontend {
namespace {

constexpr double kRootHalf = std::numbers::sqrt2 / 2;
constexpr double kRootTwoOverPi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr double kGeluCubic = 0.044715;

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

Value hard_gate(Value x) { return clamp(x + 3, 0, 6); }

Value leaky_relu_backward(Value grad, Value x, const Factor& slope, bool is_result) {
  return is_result && slope.number.real < 0 ? Value() : where(x > 0, grad, grad * slope.value);
}

}  // namespace

const Family kActivationsFamily([](Lowerings& ops) {
  using enum Takes;
  add_pointwise(ops, {"relu"}, kNumbers, [](Value x) { return at_least(x, 0); });
  add_pointwise(
      ops, {"threshold_backward"}, kFloats,
      [](Value grad, Value x, const Factor& edge) { return where(x <= edge.value, 0, grad); },
      Leads::kSecond);
  add_pointwise(ops, {"leaky_relu"}, kFloats,
                [](Value x, const Factor& slope) { return where(x > 0, x, x * slope.value); });
  add_pointwise(ops, {"leaky_relu_backward"}, kFloats, leaky_relu_backward, Leads::kSecond);
  add_pointwise(ops, {"sigmoid"}, kAnyAsFloats, sigmoid);
  add_pointwise(ops, {"sigmoid_backward"}, kFloats,
                [](Value grad, Value y) { return grad * (1 - y) * y; });
  add_pointwise(ops, {"tanh"}, kAnyAsFloats, tanh);
  add_pointwise(ops, {"tanh_backward"}, kFloats,
                [](Value grad, Value y) { return grad * mul_add(-y, y, 1); });
  add_pointwise(ops, {"silu"}, kFloats, [](Value x) { return x * sigmoid(x); });
  add_pointwise(ops, {"silu_backward"}, kFloats, silu_backward);
  add_pointwise(ops, {"gelu"}, kFloats, gelu);
  add_pointwise(ops, {"gelu_backward"}, kFloats, gelu_backward);
  add_pointwise(ops, {"hardtanh"}, kFloats, [](Value x, const Factor& least, const Factor& most) {
    return clamp(x, least.value, most.value);
  });
  add_pointwise(ops, {"hardtanh_backward"}, kFloats,
                [](Value grad, Value x, const Factor& least, const Factor& most) {
                  return where(either(x <= least.value, x >= most.value), 0, grad);
                });
  add_pointwise(ops, {"hardsigmoid"}, kFloats, [](Value x) { return hard_gate(x) / 6; });
  add_pointwise(ops, {"hardsigmoid_backward"}, kFloats, [](Value grad, Value x) {
    return where(both(x > -3, x < 3), grad * (1.0 / 6), 0);
  });
  add_pointwise(ops, {"hardswish"}, kFloats, [](Value x) { return x * hard_gate(x) / 6; });
  add_pointwise(ops, {"hardswish_backward"}, kFloats, [](Value grad, Value x) {
    return where(x <= -3, 0, where(x < 3, grad * (x / 3 + 0.5), grad));
  });
});

}  // namespace markstep::frontend
