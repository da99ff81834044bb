#include "frontend/device/watch.h"

#include <ATen/SequenceNumber.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/function.h>

#include <map>

#include "frontend/device/finiteness.h"
#include "ir/op.h"
#include "runtime/aten_call.h"
#include "support/source_location.h"

namespace markstep::frontend {
namespace {

using IValues = c10::ArrayRef<c10::IValue>;

std::atomic<bool> checks_finite = false;
thread_local std::optional<uint64_t> call_digest;
thread_local bool is_in_watched_op = false;
// By the number of the last autograd node that was made before the op ran.
thread_local std::map<uint64_t, SourceLocationPtr> forward_locations;
// A capture may start in the middle of a forward pass.
thread_local bool has_missed_ops = false;

void add_to_digest(std::string_view op, IValues arguments) {
  uint64_t hash = hash_combine(*call_digest, hash_of(op));
  for (const c10::IValue& argument : arguments) {
    for_each_tensor(argument, [&](const at::Tensor& tensor) {
      if (tensor.defined())
        hash = hash_combine(hash_combine(hash, hash_of(tensor.scalar_type())),
                            hash_of(tensor.sizes()));
    });
  }
  call_digest = hash;
}

SourceLocationPtr place_of(std::string_view op) {
  constexpr size_t kMostRemembered = 1 << 16;
  const auto node = torch::autograd::get_current_node();
  if (!node) {
    SourceLocationPtr here = location_here(std::string(op));
    if (std::exchange(has_missed_ops, false)) forward_locations.clear();
    if (forward_locations.size() >= kMostRemembered)
      forward_locations.erase(forward_locations.begin());
    forward_locations.try_emplace(at::sequence_number::peek() - 1, here);
    return here;
  }
  // A view records nothing, so it goes with the next op.
  const auto forward = forward_locations.lower_bound(node->sequence_nr());
  const bool was_seen =
      forward != forward_locations.end() && !has_missed_ops &&
      (forward != forward_locations.begin() || forward->first == node->sequence_nr());
  if (!was_seen) return location_here(std::string(op));
  return std::make_shared<SourceLocation>(SourceLocation{forward->second->scope + "backward/",
                                                         forward->second->source,
                                                         std::string(op) + " in " + node->name()});
}

void run_checked(std::string_view op, std::vector<c10::IValue>& stack, size_t arity,
                 c10::function_ref<void()> run) {
  const size_t below = stack.size() - arity;
  const std::vector<c10::IValue> arguments(stack.begin() + below, stack.end());
  const Worst before = worst_of(arguments, true);
  run();
  const Worst after =
      std::max(worst_of(arguments, false), worst_of(IValues(stack).slice(below), false));
  if (after <= before) return;
  const SourceLocationPtr place = place_of(op);
  fail(ErrorKind::kRuntime, text("{} made {} at {}{} (MARKSTEP_CHECK_FINITE is set)", place->op,
                                 after == Worst::kNaN ? "a NaN" : "an infinity", place->source,
                                 place->scope.empty() ? "" : ", in " + place->scope));
}

}  // namespace

void watch(std::string_view op, std::vector<c10::IValue>& stack, size_t arity,
           c10::function_ref<void()> run) {
  if (!call_digest && !wants_locations() && !checks_finite) [[likely]] {
    has_missed_ops = true;
    return run();
  }
  if (is_in_watched_op) return run();
  is_in_watched_op = true;
  const auto leave = c10::make_scope_exit([] { is_in_watched_op = false; });
  if (call_digest) add_to_digest(op, torch::jit::last(stack, arity));
  note_location(op);
  if (!checks_finite) return run();
  run_checked(op, stack, arity, run);
}

void note_location(std::string_view op) {
  if (wants_locations() || checks_finite) set_current_location(place_of(op));
}

std::optional<uint64_t> exchange_call_digest(std::optional<uint64_t> next) {
  return std::exchange(call_digest, next);
}

void check_finite(bool checks) { checks_finite = checks; }

}  // namespace markstep::frontend
