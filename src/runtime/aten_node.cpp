#include "runtime/aten_node.h"

#include <cstring>

#include "runtime/aten_call.h"

namespace markstep {
namespace {

Type type_of_elements(const Geometry& view) { return without_repeats(view).storage_type(); }

// Puts a tensor that the kernel left where the graph expects it, unless it is there already.
void deliver(const at::Tensor& found, const Geometry& expected, std::byte* to) {
  MS_REQUIRE(std::cmp_greater_equal(found.itemsize(), size_of(expected.dtype)),
             "the default dtype became narrower before a {} result was computed", expected.dtype);
  const Geometry target = compacted(expected);
  const int64_t bytes = target.end_byte();
  if (geometry_of(found) == target) {
    if (found.const_data_ptr() != to) std::memcpy(to, found.const_data_ptr(), bytes);
    return;
  }
  copy_elements(found, borrowed_storage(to, bytes), target);
}

// A few kernels choose the shape of a result by an operand's strides, as `_embedding_bag` does.
// If a run on compact operands goes wrong, the kernel therefore gets one with eager's strides.
std::vector<at::Tensor> run_kernel(const TypedAtenCall& typed, std::vector<at::Tensor> tensors,
                                   std::span<const Element> numbers) {
  try {
    return typed.results_of(tensors, typed.call.run(tensors, numbers));
  } catch (const c10::Error&) {
    const auto has_gaps = [](const AtenOperand& each) {
      return compacted(each.geometry) != each.geometry;
    };
    if (!typed.written.empty() || std::ranges::none_of(typed.operands, has_gaps)) throw;
  }
  for (size_t index = 0; index < tensors.size(); ++index) {
    const AtenOperand& operand = typed.operands[index];
    const c10::Storage storage = zeroed_storage(operand.geometry.end_byte());
    if (operand.geometry.numel() != 0) copy_elements(tensors[index], storage, operand.geometry);
    tensors[index] = operand.on(storage);
  }
  return typed.results_of(tensors, typed.call.run(tensors, numbers));
}

}  // namespace

std::string AtenNode::label() const { return c10::toString(call->call.op.operator_name()); }

Types AtenNode::infer(InputTypes /*in*/) const {
  if (is_dry_run) return {Type{DType::kU8}};
  Types types;
  for (const Geometry& result : call->results) types.push_back(type_of_elements(result));
  return types;
}

std::vector<int> AtenNode::written_inputs() const {
  std::vector<int> inputs;
  int next = 0;
  for (const AtenOperand& operand : call->operands) {
    if (operand.geometry.numel() == 0) continue;
    if (operand.is_written && !is_dry_run) inputs.push_back(next);
    ++next;
  }
  return inputs;
}

void AtenNode::run(size_t input_count, std::byte* const* addresses) const {
  std::byte* const* const results = addresses + input_count;
  std::byte* const* next_input = addresses;
  std::byte* const* next_written = results;
  std::vector<at::Tensor> tensors;
  for (AtenOperand operand : call->operands) {
    operand.geometry = compacted(operand.geometry);
    const int64_t bytes = operand.geometry.end_byte();
    if (bytes == 0 || (is_dry_run && operand.is_written)) {
      tensors.push_back(operand.on(zeroed_storage(bytes)));
      continue;
    }
    std::byte* data = *next_input++;
    if (operand.is_written) {
      if (*next_written != data) std::memcpy(*next_written, data, bytes);
      data = *next_written++;
    }
    tensors.push_back(operand.on(borrowed_storage(data, bytes)));
  }
  std::vector<Element> numbers;
  for (const AtenCall::Argument& argument : call->call.arguments) {
    if (argument.number >= 0)
      std::memcpy(numbers.emplace_back().bits.data(), *next_input++, sizeof(int64_t));
  }
  try {
    const auto found = run_kernel(*call, std::move(tensors), numbers);
    if (is_dry_run) {
      *results[0] = std::byte{0};
      return;
    }
    for (size_t index = 0; index < found.size(); ++index)
      deliver(found[index], call->results[index], results[index]);
  } catch (...) {
    rethrow_with(text("in {}, which was recorded earlier", label()));
  }
}

}  // namespace markstep
