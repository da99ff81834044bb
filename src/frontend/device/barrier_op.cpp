// `torch.ops.markstep._optimization_barrier`: keeps the work that made some tensors apart from the
// work that uses them.
#include <torch/library.h>

#include <map>

#include "frontend/device/watch.h"
#include "frontend/registration.h"
#include "frontend/storage/storage.h"
#include "ir/ops/barrier.h"

namespace markstep::frontend {
namespace {

// It takes whole storages, so that every view of a tensor is behind the barrier too.
void record_barrier(Trace& trace, const std::vector<c10::Storage>& storages) {
  Values values;
  std::vector<StorageState*> states;
  for (const c10::Storage& storage : storages) {
    StorageState* state = storage_ref(storage).contents;
    const Value value = trace.read(*state);
    if (!value || std::ranges::count(states, state) != 0) continue;
    values.push_back(value);
    states.push_back(state);
  }
  if (values.empty()) return;
  const Values results = emit_all(Barrier{static_cast<int>(values.size())}, values);
  for (size_t index = 0; index < states.size(); ++index)
    trace.write(*states[index], results[index]);
}

void optimization_barrier(at::TensorList tensors) {
  note_location("optimization_barrier");
  std::map<int, std::vector<c10::Storage>> by_device;
  for (const at::Tensor& tensor : tensors) {
    if (tensor.is_xla()) by_device[tensor.device().index()].push_back(tensor.storage());
  }
  for (const auto& entry : by_device)
    device_of(entry.second[0]).record([&](Trace& trace) { record_barrier(trace, entry.second); });
  publish_shared_storages();
}

}  // namespace

void register_barrier() { own_library().def("_optimization_barrier", optimization_barrier); }

}  // namespace markstep::frontend
