#include "frontend/widened.h"

#include <algorithm>
#include <span>

#include "support/window.h"

namespace markstep::frontend {
namespace {

constexpr std::string_view kProducts[] = {
    "aten::addmm", "aten::baddbmm", "aten::bmm", "aten::convolution", "aten::convolution_backward",
    "aten::mm"};

constexpr std::string_view kFunctions[] = {
    "aten::gelu",          "aten::gelu_backward", "aten::max_pool2d_with_indices",
    "aten::relu",          "aten::sigmoid",       "aten::silu",
    "aten::silu_backward", "aten::tanh",          "aten::threshold_backward"};
constexpr std::string_view kArithmetic[] = {"aten::add", "aten::div", "aten::mul", "aten::sub"};

bool is_tensor(const c10::IValue& value) { return value.isTensor() && value.toTensor().defined(); }

bool has_dtype(const c10::IValue& value, c10::ScalarType dtype) {
  return is_tensor(value) && value.toTensor().scalar_type() == dtype;
}

void convert(std::span<c10::IValue> values, c10::ScalarType from, c10::ScalarType to) {
  for (c10::IValue& value : values) {
    if (has_dtype(value, from) && value.toTensor().is_xla()) value = value.toTensor().to(to);
  }
}

// Eager rounds most numbers to bfloat16 first, but not one that it multiplies or divides by.
bool suits(std::string_view name, Widening kind, std::span<const c10::IValue> arguments,
           size_t index) {
  const c10::IValue& value = arguments[index];
  const bool may_be_number =
      index == 1 && (name.starts_with("aten::mul") || name.starts_with("aten::div"));
  if (!is_tensor(value)) {
    return kind != Widening::kArithmetic ||
           (may_be_number ? value.isDouble() || value.isInt()
                          : index == 2 && value.isInt() && value.toInt() == 1);
  }
  const at::Tensor& tensor = value.toTensor();
  if (kind == Widening::kProduct || kind == Widening::kConvolution)
    return tensor.is_xla() && has_dtype(value, c10::kBFloat16);
  if (tensor.unsafeGetTensorImpl()->is_wrapped_number())
    return may_be_number && !tensor.is_complex();
  return tensor.is_xla() && tensor.dim() != 0 && tensor.is_non_overlapping_and_dense() &&
         (index == 0 || !name.ends_with('_') || !tensor.is_alias_of(arguments[0].toTensor())) &&
         (has_dtype(value, c10::kBFloat16) ||
          (kind == Widening::kArithmetic && has_dtype(value, c10::kFloat)));
}

// Whether the window is about as large as the image, or can lie wholly in the padding. There
// oneDNN's AMX kernels leave parts of a result unwritten, or crash. The arguments are
// `aten::convolution`'s.
bool has_window_in_padding(std::span<const c10::IValue> arguments) {
  const at::Tensor &input = arguments[0].toTensor(), &filter = arguments[1].toTensor();
  for (int64_t axis = 2; axis < std::min(input.dim(), filter.dim()); ++axis) {
    const auto option = [&](size_t index) -> int64_t {
      const std::vector<int64_t> list = arguments[index].toIntVector();
      return list.empty() ? 1 : list[std::min<size_t>(axis - 2, list.size() - 1)];
    };
    const Window window{filter.size(axis), option(3), option(4), option(5)};
    const bool is_transposed = arguments[6].toBool();
    const int64_t length =
        is_transposed ? (input.size(axis) - 1) * window.stride + window.span() - 2 * window.padding
                      : input.size(axis);
    if (window.padding >= window.span() ||
        (window.padding > 0 && length < window.span() + window.stride)) {
      return true;
    }
  }
  return false;
}

}  // namespace

bool has_bfloat16_instructions() {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx512bf16") != 0;
#else
  return false;
#endif
}

Widening widening_of(const c10::OperatorHandle& op) {
  std::string_view name = op.schema().name();
  if (name.ends_with('_')) name.remove_suffix(1);
  if (std::ranges::count(kProducts, op.schema().name()) != 0 && !has_bfloat16_instructions())
    return Widening::kProduct;
  if (name == "aten::convolution" || name == "aten::convolution_backward")
    return Widening::kConvolution;
  if (std::ranges::count(kFunctions, name) != 0) return Widening::kFunction;
  return std::ranges::count(kArithmetic, name) != 0 ? Widening::kArithmetic : Widening::kNever;
}

bool run_widened(const c10::OperatorHandle& op, Widening kind, torch::jit::Stack& stack) {
  const auto arguments = std::span(stack).last(op.schema().arguments().size());
  const auto any_is = [&](c10::ScalarType dtype) {
    return std::ranges::any_of(arguments,
                               [&](const c10::IValue& value) { return has_dtype(value, dtype); });
  };
  if (!any_is(c10::kBFloat16)) return false;
  const std::string& name = op.schema().name();
  // The backward op has the gradient first, and then the same arguments.
  if (kind == Widening::kConvolution &&
      !has_window_in_padding(arguments.subspan(name == "aten::convolution" ? 0 : 1))) {
    return false;
  }
  for (size_t index = 0; index < arguments.size(); ++index) {
    if (!suits(name, kind, arguments, index)) return false;
  }
  const bool stays_wide = any_is(c10::kFloat);
  const at::Tensor first = is_tensor(arguments[0]) ? arguments[0].toTensor() : at::Tensor();
  convert(arguments, c10::kBFloat16, c10::kFloat);
  op.callBoxed(stack);
  if (name.ends_with('_')) {
    stack.back() = first.copy_(stack.back().toTensor());
  } else if (!stays_wide) {
    convert(std::span(stack).last(op.schema().returns().size()), c10::kFloat, c10::kBFloat16);
  }
  return true;
}

}  // namespace markstep::frontend
