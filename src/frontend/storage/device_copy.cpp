#include "frontend/storage/device_copy.h"

#include <cstring>

#include "frontend/device/execution_ban.h"
#include "frontend/storage/storage.h"
#include "support/metrics.h"

namespace markstep::frontend {
namespace {

at::Tensor on_host(const at::Tensor& tensor) {
  static Metric& time = metric("TransferFromDeviceTime", Unit::kNanoseconds);
  static Metric& size = metric("InboundData", Unit::kBytes);
  const Timed timed(time);
  size.add(static_cast<double>(tensor.nbytes()));
  require_readable(tensor.storage());
  const Geometry geometry = geometry_of(tensor);
  return tensor_on(fetch_storage(tensor.storage(), {&geometry, 1}), geometry);
}

// The data is copied now, so the caller may change it at once. No graph is touched, so a loader's
// thread cannot change the step that another thread is recording.
void fill_storage(const at::Tensor& to, const at::Tensor& from) {
  static Metric& time = metric("TransferToDeviceTime", Unit::kNanoseconds);
  static Metric& same_time = metric("TensorToData", Unit::kNanoseconds);
  static Metric& size = metric("OutboundData", Unit::kBytes);
  static Counter& buffers = counter("CreateDataHandles");
  const Timed timed(time), timed_again(same_time);
  buffers.add();
  size.add(static_cast<double>(to.nbytes()));
  const Geometry geometry = geometry_of(to);
  const Type type = geometry.storage_type();
  Geometry source = geometry_of(from);
  source.offset = 0;
  if (from.is_cpu() && !from._is_zerotensor() && source == geometry) {
    return upload_storage(to.storage(), type, from.const_data_ptr());
  }
  auto buffer = std::make_shared<Buffer>(type, allocate(type.bytes()));
  tensor_on(borrowed_storage(buffer->memory.get(), type.bytes()), geometry).copy_(from);
  assign_storage(to.storage(), std::move(buffer));
}

void copy_across(const at::Tensor& to, const at::Tensor& source) {
  if (to.is_meta()) return;
  const at::Tensor from = source.is_xla() ? on_host(source) : source;
  if (!to.is_xla()) {
    to.copy_(from);
  } else if (geometry_of(to).covers(static_cast<int64_t>(to.storage().nbytes()))) {
    fill_storage(to, from);
  } else {
    const Dims sizes(from.sizes());
    const at::Tensor piece = new_tensor(
        to.device().index(), {from_torch(to.scalar_type()), sizes, row_major_strides(sizes)});
    fill_storage(piece, from);
    to.copy_(piece);
  }
}

}  // namespace

bool copy_between_devices(torch::jit::Stack& stack) {
  constexpr size_t kArity = 3;
  const at::Tensor& to = torch::jit::peek(stack, 0, kArity).toTensor();
  const at::Tensor& from = torch::jit::peek(stack, 1, kArity).toTensor();
  if (to.device() == from.device()) return false;
  copy_across(to, from);
  torch::jit::drop(stack, kArity - 1);
  return true;
}

}  // namespace markstep::frontend
