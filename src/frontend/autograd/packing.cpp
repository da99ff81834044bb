// Packing sequences and padding them again, each as one gather of rows. PyTorch copies
// step by step, so that every set of lengths would be another long graph.
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/_pad_packed_sequence_native.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/tensor.h>
#include <c10/util/accumulate.h>

#include "frontend/autograd/checkpointing.h"
#include "frontend/autograd/overrides.h"

namespace markstep::frontend {
namespace {

using Counts = std::vector<int64_t>;
using Two = std::tuple<at::Tensor, at::Tensor>;

// Turns the lengths of the sequences into the number that are running at each step, or back.
Counts conjugate(at::IntArrayRef counts) {
  Counts others(counts[0]);
  for (const int64_t count : counts) {
    for (int64_t index = 0; index < count; ++index) ++others[index];
  }
  return others;
}

// The counts are empty if PyTorch's own implementation must handle this tensor.
at::IntArrayRef counts_for(const at::Tensor& tensor, const at::Tensor& counts) {
  return unwatched_in_checkpoint(
      [&] { return are_plain(tensor) ? falling_counts(counts) : at::IntArrayRef(); });
}

at::Tensor take_rows(const at::Tensor& rows, const Counts& indices) {
  return rows.index_select(0, at::tensor(indices).to(rows.device()));
}

void pack(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  const auto arguments = torch::jit::last(*stack, 3);
  const at::Tensor input = arguments[0].toTensor();
  const at::IntArrayRef lengths = counts_for(input, arguments[1].toTensor());
  const int batch_axis = arguments[2].toBool() ? 0 : 1;
  if (lengths.empty() || input.dim() < 2 || input.size(batch_axis) != std::ssize(lengths) ||
      input.size(1 - batch_axis) < lengths[0]) {
    // PyTorch's own autograd kernel, which goes on to the device by `keys`.
    return op.getComputedKernelForDispatchKey(c10::DispatchKey::AutogradCPU)
        .callBoxed(op, keys, stack);
  }
  const Counts running = conjugate(lengths);
  Counts indices;
  for (int64_t step = 0; step < lengths[0]; ++step) {
    for (int64_t sequence = 0; sequence < running[step]; ++sequence) {
      indices.push_back(batch_axis == 0 ? sequence * input.size(1) + step
                                        : step * input.size(1) + sequence);
    }
  }
  torch::jit::drop(*stack, 3);
  torch::jit::push(*stack, take_rows(input.flatten(0, 1), indices), at::tensor(running));
}

Two pad(const at::Tensor& rows, const at::Tensor& batch_sizes, bool is_batch_first,
        const at::Scalar& padding, int64_t total_length) {
  const at::IntArrayRef running = counts_for(rows, batch_sizes);
  const int64_t length = total_length > 0 ? total_length : std::ssize(running);
  if (running.empty() || rows.dim() == 0 || length < std::ssize(running) ||
      c10::sum_integers(running) != rows.size(0)) {
    return at::native::_pad_packed_sequence(rows, batch_sizes, is_batch_first, padding,
                                            total_length);
  }
  Counts indices(length * running[0], rows.size(0)), shape = rows.sizes().vec();
  for (int64_t step = 0, row = 0; step < std::ssize(running); ++step) {
    for (int64_t sequence = 0; sequence < running[step]; ++sequence)
      indices[step * running[0] + sequence] = row++;
  }
  shape[0] = 1;
  const at::Tensor padded = take_rows(at::cat({rows, rows.new_full(shape, padding)}), indices)
                                .unflatten(0, {length, running[0]});
  return {is_batch_first ? padded.transpose(0, 1) : padded, at::tensor(conjugate(running))};
}

}  // namespace

void register_packing(torch::Library& library) {
  library.impl("_pack_padded_sequence", torch::CppFunction::makeFromBoxedFunction<pack>());
  library.impl("_pad_packed_sequence", pad);
}

}  // namespace markstep::frontend
