// Splits a tensor into many parts in linear time.
//
// Autograd believes that this device has no strides, so each part of a split keeps a recipe to make
// it again, and each recipe holds the sizes of all the parts. A long split is therefore made as a
// tree of short ones.
#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/split_with_sizes.h>
#include <c10/util/accumulate.h>
#include <torch/library.h>

#include <algorithm>

#include "frontend/registration.h"
#include "support/arithmetic.h"

namespace markstep::frontend {
namespace {

constexpr int64_t kMostPartsAtOnce = 64;

std::vector<at::Tensor> split_in_groups(const at::Tensor& whole, at::IntArrayRef sizes,
                                        int64_t dim) {
  const int64_t count = std::ssize(sizes), each = ceil_div(count, kMostPartsAtOnce);
  const auto group = [&](int64_t first) {
    return sizes.slice(first, std::min(each, count - first));
  };
  std::vector<int64_t> group_sizes;
  for (int64_t first = 0; first < count; first += each)
    group_sizes.push_back(c10::sum_integers(group(first)));
  std::vector<at::Tensor> parts;
  for (const at::Tensor& piece : at::split_with_sizes(whole, group_sizes, dim)) {
    std::ranges::move(at::split_with_sizes(piece, group(std::ssize(parts)), dim),
                      std::back_inserter(parts));
  }
  return parts;
}

// Anything else goes to PyTorch whole, so that errors and traced graphs are its own.
bool is_long_and_valid(const at::Tensor& whole, const c10::IValue& sizes, int64_t dim) {
  if (!sizes.isIntList() || std::ssize(sizes.toListRef()) <= kMostPartsAtOnce ||
      at::isTensorSubclassLike(whole) || dim < -whole.dim() || dim >= whole.dim()) {
    return false;
  }
  int64_t left = whole.size(dim);
  for (const int64_t size : sizes.toIntVector()) {
    if (size < 0 || size > left) return false;
    left -= size;
  }
  return left == 0;
}

void split_with_sizes(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const auto arguments = torch::jit::last(*stack, 3);
  if (!is_long_and_valid(arguments[0].toTensor(), arguments[1], arguments[2].toInt()))
    return op.callBoxedForDispatchKey(c10::DispatchKey::Autograd, *stack);
  std::vector<at::Tensor> parts =
      split_in_groups(arguments[0].toTensor(), arguments[1].toIntVector(), arguments[2].toInt());
  torch::jit::drop(*stack, 3);
  stack->emplace_back(std::move(parts));
}

}  // namespace

void register_splitting(torch::Library& autograd) {
  autograd.impl("split_with_sizes", torch::CppFunction::makeFromBoxedFunction<split_with_sizes>());
}

}  // namespace markstep::frontend
