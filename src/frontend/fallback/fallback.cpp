#include "frontend/fallback/fallback.h"

#include <ATen/core/class_type.h>
#include <ATen/core/function.h>
#include <c10/core/CPUAllocator.h>

#include <cstring>
#include <unordered_map>

#include "frontend/device/execution_ban.h"
#include "frontend/device/refusals.h"
#include "frontend/device/watch.h"
#include "frontend/fallback/captured_call.h"
#include "frontend/storage/storage.h"
#include "runtime/aten_node.h"
#include "runtime/devices.h"
#include "support/fork.h"

namespace markstep::frontend {
namespace {

using Arguments = c10::ArrayRef<c10::IValue>;
using Storages = std::vector<c10::Storage>;
using torch::jit::Stack;

// The calls whose result types are known, by signature. Shapes that keep changing would fill it, so
// what a whole generation did not use is dropped.
class KnownCalls {
 public:
  std::shared_ptr<const AtenCall> find(const std::string& signature) {
    const std::lock_guard lock(mutex_);
    if (const auto found = young_.find(signature); found != young_.end()) return found->second;
    auto found = old_.extract(signature);
    return found ? young_.insert(std::move(found)).position->second : nullptr;
  }

  void add(std::string signature, AtenCall call) {
    auto shared = std::make_shared<const AtenCall>(std::move(call));
    const std::lock_guard lock(mutex_);
    if (young_.size() >= kGeneration) old_ = std::exchange(young_, {});
    young_.emplace(std::move(signature), std::move(shared));
  }

 private:
  static constexpr size_t kGeneration = 2048;

  LeafMutex mutex_;
  std::unordered_map<std::string, std::shared_ptr<const AtenCall>> young_, old_;
};

KnownCalls& known_calls() {
  static auto* const kKnown = new KnownCalls;
  return *kKnown;
}

// The form in which a storage is held, given one tensor on it.
Type storage_type(const Geometry& geometry, const c10::Storage& storage) {
  const auto bytes = static_cast<int64_t>(storage.nbytes());
  if (geometry.covers(bytes)) return geometry.storage_type();
  const DType dtype = bytes % size_of(geometry.dtype) == 0 ? geometry.dtype : DType::kU8;
  return {dtype, {bytes / size_of(dtype)}};
}

c10::Storage resizable_copy(const c10::Storage& storage) {
  c10::Storage copy(c10::Storage::use_byte_size_t(), storage.nbytes(), c10::GetCPUAllocator(),
                    true);
  if (storage.nbytes() != 0) std::memcpy(copy.mutable_data(), storage.data(), storage.nbytes());
  return copy;
}

void set_geometry(const at::Tensor& tensor, const Geometry& geometry) {
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(
      c10::IntArrayRef(geometry.sizes), c10::IntArrayRef(geometry.strides), geometry.offset);
}

// The device tensors that the op returns, on `storages`. `others` has its returns that are no
// tensors.
Stack make_returns(const AtenCall& call, Arguments arguments, const Storages& storages,
                   Stack others = {}) {
  for (const auto& [argument, geometry] : call.resized)
    set_geometry(arguments[argument].toTensor(), geometry);
  const auto make = [&](const AtenCall::Returned& returned) {
    if (returned.argument >= 0) return arguments[returned.argument].toTensor();
    return returned.storage < 0 ? at::Tensor()
                                : tensor_on(storages[returned.storage], returned.geometry);
  };
  others.resize(call.returns.size());
  for (size_t index = 0; index < call.returns.size(); ++index) {
    if (call.op.schema().returns()[index].type()->isSubtypeOf(*c10::ListType::ofTensors())) {
      c10::List<at::Tensor> list;
      for (const AtenCall::Returned& returned : call.returns[index]) list.push_back(make(returned));
      others[index] = std::move(list);
    } else if (!call.returns[index].empty()) {
      others[index] = make(call.returns[index][0]);
    }
  }
  return others;
}

// A collective over Gloo returns a handle, and has written its tensors once that was waited for.
void await_collective(const c10::OperatorHandle& op, const Stack& returns) {
  // A send writes nothing, and may last until this rank has received in its turn.
  if (op.operator_name().getNamespace() != "c10d" || op.schema().name() == "c10d::send") return;
  for (const c10::IValue& value : returns) {
    if (!value.isObject()) continue;
    if (auto* wait = value.toObject()->type()->findMethod("wait")) (*wait)({value});
  }
}

// Runs the kernel now, and learns the types of its results.
class ImmediateRun {
 public:
  ImmediateRun(CapturedCall& captured, Arguments arguments)
      : captured_(captured), call_(captured.call), arguments_(arguments) {
    // A schema that was inferred from a C++ function declares none of its writes.
    const bool may_write_any =
        captured.facts().is_custom && !call_.op.hasTag(at::Tag::pt2_compliant_tag);
    for (CapturedCall::Input& input : captured.inputs) {
      device_.push_back(input.storage);
      originals_.emplace_back();
      if (!input.storage) {
        host_.push_back(resizable_copy(
            borrowed_storage(reinterpret_cast<std::byte*>(&input.scalar), sizeof input.scalar)));
      } else if (input.storage.device_type() != c10::kXLA) {
        host_.push_back(input.storage);
      } else if (captured.facts().writes_later) {
        host_.push_back(share_storage(input.storage, input.dtype));
      } else {
        // An op that runs now only to show its types is not the program's doing.
        if (!captured.can_wait) require_readable(input.storage);
        const c10::Storage fetched = fetch(input);
        host_.push_back(input.is_written || may_write_any ? resizable_copy(fetched) : fetched);
        if (may_write_any && !input.is_written) originals_.back() = fetched;
      }
    }
  }

  Stack run() {
    {
      const PlainDispatch plain;
      const Span span("at once", call_.op.schema().name(), current_place());
      run_ = call_.run(host_);
      if (!captured_.facts().writes_later) await_collective(call_.op, run_.returns);
    }
    find_undeclared_writes();
    take_writes();
    for (const c10::IValue& value : run_.returns) {
      auto& tensors = call_.returns.emplace_back();
      for_each_tensor(value,
                      [&](const at::Tensor& tensor) { tensors.push_back(take_return(tensor)); });
    }
    return make_returns(call_, arguments_, device_, run_.returns);
  }

  // Whether a result is a window on a larger storage. That of `slice_scatter`, say, has its input's
  // offset, on a copy of its input's whole storage.
  bool depends_on_placement() const { return depends_on_placement_; }

 private:
  // An op such as `item` or `nonzero` reads only what its tensors see, which may be one row.
  c10::Storage fetch(const CapturedCall::Input& input) const {
    // An op that usually waits may still run here, and `slice_scatter` copies the whole storage.
    const OpTraits& facts = captured_.facts();
    if (captured_.can_wait || facts.can_wait || facts.is_custom || input.is_written)
      return fetch_storage(input.storage);
    std::vector<Geometry> views;
    for (const c10::IValue& argument : arguments_) {
      for_each_tensor(argument, [&](const at::Tensor& tensor) {
        if (tensor.defined() && tensor.storage().is_alias_of(input.storage))
          views.push_back(geometry_of(tensor));
      });
    }
    return fetch_storage(input.storage, views);
  }

  void find_undeclared_writes() {
    for (int input = 0; input < std::ssize(originals_); ++input) {
      const c10::Storage &before = originals_[input], &after = host_[input];
      if (!before || (after.nbytes() == before.nbytes() &&
                      (after.nbytes() == 0 ||
                       std::memcmp(before.data(), after.data(), after.nbytes()) == 0))) {
        continue;
      }
      captured_.inputs[input].is_written = true;
      call_.written.push_back(input);
    }
  }

  void take_writes() {
    std::vector<std::vector<Geometry>> seen_as(host_.size());
    for (size_t index = 0; index < arguments_.size(); ++index) {
      std::vector<at::Tensor> originals;
      for_each_tensor(arguments_[index],
                      [&](const at::Tensor& tensor) { originals.push_back(tensor); });
      size_t item = 0;
      for_each_tensor(run_.arguments[index], [&](const at::Tensor& tensor) {
        const at::Tensor& original = originals[item];
        const int input = call_.arguments[index].tensors[item++].storage;
        if (input < 0 || !captured_.inputs[input].is_written || !original.is_xla()) return;
        host_[input] = tensor.storage();
        const Geometry& geometry = seen_as[input].emplace_back(geometry_of(tensor));
        if (geometry == geometry_of(original)) return;
        set_geometry(original, geometry);
        depends_on_placement_ |= geometry.offset != 0;
        // Only an argument that started with nothing can be resized in the graph.
        captured_.can_wait &= arguments_[index].isTensor() && original.storage().nbytes() == 0;
        if (arguments_[index].isTensor()) call_.resized.emplace_back(index, geometry);
      });
    }
    for (const int input : call_.written) {
      const Type type =
          storage_type(seen_as[input].empty() ? Geometry{} : seen_as[input][0], host_[input]);
      call_.regrown.push_back(device_[input].nbytes() == 0 ? std::optional(type) : std::nullopt);
      if (device_[input].device_type() != c10::kXLA) continue;
      grow_storage(device_[input], type.bytes());
      write_back(device_[input], type, host_[input], seen_as[input]);
    }
  }

  // Only what the op could write, since another thread may have written the rest meanwhile.
  void write_back(const c10::Storage& storage, const Type& type, const c10::Storage& host,
                  std::span<Geometry> written) const {
    if (written[0].covers(type.bytes())) return upload_storage(storage, type, host.data());
    const c10::Storage whole = new_storage(captured_.device_index, type.bytes());
    upload_storage(whole, type, host.data());
    device_of(storage).record([&](Trace& trace) {
      for (Geometry& part : written) {
        if (part.numel() == 0) continue;
        // Elements that overlap in any other way get equal values, which is safe.
        for (int64_t axis = 0; axis < part.sizes.rank(); ++axis) {
          if (part.strides[axis] == 0) part.sizes[axis] = 1;
        }
        write_view(trace, storage_ref(storage), part, read_view(trace, storage_ref(whole), part));
      }
    });
  }

  AtenCall::Returned take_return(const at::Tensor& tensor) {
    if (!tensor.defined()) return {};
    for (int index = 0; index < std::ssize(run_.arguments); ++index) {
      const c10::IValue& argument = run_.arguments[index];
      if (argument.isTensor() && argument.toTensor().is_same(tensor)) return {{}, index};
    }
    require_dense(call_.op, tensor);
    if (tensor._is_zerotensor()) return take_return(tensor.clone());
    Geometry geometry = geometry_of(tensor);
    int storage = locate(tensor, geometry);
    depends_on_placement_ |= !geometry.covers(static_cast<int64_t>(tensor.storage().nbytes()));
    // A view of an input has an offset that holds for this call alone.
    captured_.can_wait &= storage >= std::ssize(captured_.inputs);
    if (storage == std::ssize(host_) || !device_[storage]) {
      storage = static_cast<int>(host_.size());
      host_.push_back(tensor.storage());
      const Type& type = call_.made.emplace_back(storage_type(geometry, tensor.storage()));
      device_.push_back(stays_on_host() ? tensor.storage()
                                        : new_storage(captured_.device_index, type.bytes()));
      if (!stays_on_host()) upload_storage(device_.back(), type, tensor.storage().data());
    }
    return {{storage, geometry}};
  }

  // The index of the storage that holds a result, or else the count of storages. A view that went
  // through NumPy or `from_blob` has a storage of its own over the same memory, so that `geometry`
  // needs another offset.
  int locate(const at::Tensor& result, Geometry& geometry) const {
    const auto start = reinterpret_cast<intptr_t>(result.storage().data());
    for (int index = 0; index < std::ssize(host_); ++index) {
      if (host_[index].is_alias_of(result.storage())) return index;
      const int64_t shift = start - reinterpret_cast<intptr_t>(host_[index].data());
      if (device_[index] && geometry.numel() != 0 && shift >= 0 &&
          std::cmp_less_equal(shift + geometry.end_byte(), host_[index].nbytes()) &&
          shift % size_of(geometry.dtype) == 0) {
        geometry.offset += shift / size_of(geometry.dtype);
        return index;
      }
    }
    return static_cast<int>(host_.size());
  }

  // The batch sizes of a packed sequence are on the host for every device.
  bool stays_on_host() const {
    return call_.returns.size() == 2 && call_.op.schema().name() == "aten::_pack_padded_sequence";
  }

  CapturedCall& captured_;
  AtenCall& call_;
  Arguments arguments_;
  Storages host_, device_;  // The call's storages, on each side.
  Storages originals_;      // What each input held, if the op may write it without saying so.
  AtenCall::Run run_;
  bool depends_on_placement_ = false;
};

Stack record(const CapturedCall& captured, const std::shared_ptr<const AtenCall>& call,
             Arguments arguments) {
  Storages storages;
  for (const CapturedCall::Input& input : captured.inputs) storages.push_back(input.storage);
  for (const Type& type : call->made)
    storages.push_back(new_storage(captured.device_index, type.bytes()));
  device(captured.device_index).record([&](Trace& trace) {
    Values inputs;
    for (const CapturedCall::Input& input : captured.inputs) {
      inputs.push_back(input.storage ? read_storage(trace, storage_ref(input.storage), input.dtype)
                                     : trace.scalar(input.dtype, input.scalar));
    }
    if (call->written.empty() && call->made.empty()) return;
    Value result = emit(trace.graph(), AtenNode{call}, inputs);
    const auto take = [&](const c10::Storage& storage) {
      if (storage.nbytes() == 0) grow_storage(storage, result.type().bytes());
      if (storage.nbytes() != 0) trace.write(*storage_ref(storage).contents, result);
      result = result.next();
    };
    for (const int input : call->written) take(storages[input]);
    std::for_each(storages.begin() + std::ssize(captured.inputs), storages.end(), take);
  });
  return make_returns(*call, arguments, storages);
}

std::shared_ptr<const AtenCall> find_known(const CapturedCall& captured) {
  if (!captured.can_wait) return nullptr;
  if (auto known = known_calls().find(captured.signature)) return known;
  return known_calls().find(captured.signature + captured.placement());
}

Stack run_and_learn(CapturedCall& captured, Arguments arguments) {
  // Taken first, since the op may grow a storage.
  const std::string placement = captured.can_wait ? captured.placement() : "";
  ImmediateRun immediate(captured, arguments);
  Stack returns = immediate.run();
  if (!captured.can_wait) return returns;
  if (immediate.depends_on_placement()) captured.signature += placement;
  // TorchScript may change a list in place after the call.
  for (AtenCall::Argument& argument : captured.call.arguments) {
    if (argument.constant.isList()) argument.constant = argument.constant.toList().copy();
  }
  known_calls().add(std::move(captured.signature), std::move(captured.call));
  return returns;
}

void record_or_run(const c10::OperatorHandle& op, Stack* stack) {
  const OpTraits& facts = OpTraits::of(op);
  facts.calls->add();
  const Arguments arguments = torch::jit::last(*stack, facts.is_written.size());
  CapturedCall captured(op, facts, arguments);
  const auto known = find_known(captured);
  Stack returns = known ? record(captured, known, arguments) : run_and_learn(captured, arguments);
  torch::jit::drop(*stack, arguments.size());
  std::ranges::move(returns, std::back_inserter(*stack));
  publish_shared_storages();
}

}  // namespace

void run_on_aten(const c10::OperatorHandle& op, Stack* stack) {
  watch(op.schema().name(), *stack, op.schema().arguments().size(),
        [&] { record_or_run(op, stack); });
}

}  // namespace markstep::frontend
