// Lets `torch.compile`'s graphs run without their ops being called. A function is run once on
// stand-ins for its arguments, and what it recorded is added to later steps as it is.
// The steps stay whole, so forward, backward and the update still fuse into one cached program.
#include <torch/library.h>

#include "frontend/device/random_stream.h"
#include "frontend/device/watch.h"
#include "frontend/registration.h"
#include "frontend/storage/storage.h"
#include "ir/ops/views.h"
#include "runtime/subgraph.h"
#include "support/metrics.h"

namespace markstep::frontend {
namespace {

using TensorVector = std::vector<at::Tensor>;

// Describes tensors by their storages and their geometry on those.
struct Placement {
  std::vector<std::pair<size_t, Geometry>> tensors;
  std::vector<int64_t> storage_bytes;

  Placement() = default;
  // Adds to `storages` those that it lacks.
  Placement(at::TensorList given, std::vector<c10::Storage>& storages) {
    for (const at::Tensor& tensor : given) {
      const auto is_its = [&](const c10::Storage& each) {
        return each.is_alias_of(tensor.storage());
      };
      // Only a storage that something else holds can have come before.
      const bool is_new = tensor.storage().use_count() == 1;
      const size_t place =
          is_new ? storages.size() : std::ranges::find_if(storages, is_its) - storages.begin();
      if (place == storages.size()) storages.push_back(tensor.storage());
      tensors.emplace_back(place, geometry_of(tensor));
    }
    for (const c10::Storage& storage : storages)
      storage_bytes.push_back(static_cast<int64_t>(storage.nbytes()));
  }

  TensorVector on(const std::vector<c10::Storage>& storages) const {
    TensorVector made;
    made.reserve(tensors.size());
    for (const auto& [place, geometry] : tensors)
      made.push_back(tensor_on(storages[place], geometry));
    return made;
  }

  bool operator==(const Placement&) const = default;
};

class Recording {
 public:
  // Returns the stand-ins. Their values are pending, so reading one cuts the trace, which `end`
  // then notices.
  TensorVector begin(at::TensorList arguments) {
    arguments_ = {arguments, real_};
    device_index_ = real_[0].device().index();
    device_of(real_[0]).record([&](Trace& trace) {
      trace.decoding().keep_whole();
      trace_number_ = trace.number();
      transfer_count_ = trace.transfer_count();
      for (const auto& [place, geometry] : arguments_.tensors) {
        if (place < stand_ins_.size()) continue;
        const StorageRef real = storage_ref(real_[place]);
        const Value original = read_storage(trace, real, geometry.dtype);
        // A view that changes nothing makes the parameter a value of its own.
        const Value value = emit(Reshape{original.shape()}, {original});
        stand_ins_.push_back(new_storage(device_index_, real.bytes));
        if (real.bytes != 0) trace.write(*storage_ref(stand_ins_.back()).contents, value);
        parameters_.push_back(value.id());
      }
    });
    keys_ = log_random_keys();
    return arguments_.on(stand_ins_);
  }

  // Returns the results, with views of stand-ins turned into views of the arguments. It leaves
  // the arguments as they were, whatever was written to their stand-ins.
  TensorVector end(at::TensorList results) {
    std::vector<c10::Storage> storages = std::move(stand_ins_);
    results_ = {results, storages};
    device_of(real_[0]).record([&](Trace& trace) {
      std::vector<ValueId> values;
      for (size_t place = 0; place < storages.size(); ++place) {
        if (storages[place].device() != real_[0].device()) return;
        const StorageState& contents = *storage_ref(storages[place]).contents;
        if (contents.buffer) return;
        const ValueId before = place < real_.size() ? parameters_[place] : kNoValue;
        is_written_.push_back(contents.pending != kNoValue && contents.pending != before);
        if (is_written_.back()) values.push_back(contents.pending);
      }
      if (trace.number() == trace_number_ && trace.transfer_count() == transfer_count_)
        subgraph_ = Subgraph::extract(trace, parameters_, values, *keys_);
    });
    std::ranges::move(std::exchange(real_, {}), storages.begin());
    keys_ = nullptr;
    return results_.on(storages);
  }

  bool can_replay() const { return subgraph_.has_value(); }

  // Returns nothing if the arguments' strides or aliasing differ from those that were recorded.
  std::optional<TensorVector> replay(at::TensorList arguments) const {
    static Counter& replays = counter("DynamoReplay");
    std::vector<c10::Storage> storages;
    const auto is_here = [&](const at::Tensor& each) {
      return each.is_xla() && each.device().index() == device_index_;
    };
    if (!std::ranges::all_of(arguments, is_here) || Placement(arguments, storages) != arguments_)
      return std::nullopt;
    note_location("torch.compile");
    std::vector<uint64_t> keys(subgraph_->key_count());
    for (uint64_t& key : keys) key = next_random_key({}, device_index_);
    device_of(storages[0]).record([&](Trace& trace) {
      std::vector<Value> parameters;
      parameters.reserve(storages.size());
      for (const c10::Storage& storage : storages) {
        const Type& type = subgraph_->parameter_type(parameters.size());
        parameters.push_back(
            reshape(read_storage(trace, storage_ref(storage), type.dtype), type.shape));
      }
      const std::vector<Value> values = subgraph_->replay(trace, parameters, keys);
      const Value* value = values.data();
      for (size_t place = 0; place < is_written_.size(); ++place) {
        if (place == storages.size())
          storages.push_back(new_storage(device_index_, results_.storage_bytes[place]));
        if (is_written_[place]) trace.write(*storage_ref(storages[place]).contents, *value++);
      }
    });
    publish_shared_storages();
    replays.add();
    return results_.on(storages);
  }

 private:
  int device_index_ = 0;
  Placement arguments_, results_;
  std::vector<bool> is_written_;  // Of each argument's storage, and then each new one.
  std::optional<Subgraph> subgraph_;

  // Between `begin` and `end`.
  std::vector<c10::Storage> real_, stand_ins_;
  std::vector<ValueId> parameters_;
  uint64_t trace_number_ = 0;
  size_t transfer_count_ = 0;
  std::shared_ptr<KeyLog> keys_;
};

// Python holds a recording as an empty tensor that owns it.
void delete_recording(void* pointer) { delete static_cast<Recording*>(pointer); }

Recording& recording_in(const at::Tensor& handle) {
  auto* recording = handle.storage().data_ptr().cast_context<Recording>(delete_recording);
  MS_REQUIRE(recording != nullptr, "this tensor holds no recording");
  return *recording;
}

std::tuple<at::Tensor, TensorVector> begin_recording(at::TensorList arguments) {
  c10::DataPtr owner(nullptr, new Recording, delete_recording, c10::kCPU);
  const at::Tensor handle =
      tensor_on({c10::Storage::use_byte_size_t(), 0, std::move(owner)}, {DType::kU8, {0}, {1}});
  return {handle, recording_in(handle).begin(arguments)};
}

std::tuple<bool, TensorVector> end_recording(const at::Tensor& handle, at::TensorList results) {
  TensorVector real = recording_in(handle).end(results);
  return {recording_in(handle).can_replay(), std::move(real)};
}

std::tuple<bool, TensorVector> replay(const at::Tensor& handle, at::TensorList arguments) {
  std::optional<TensorVector> results = recording_in(handle).replay(arguments);
  return {results.has_value(), std::move(results).value_or(TensorVector{})};
}

}  // namespace

void register_replay() {
  torch::Library& ours = own_library();
  ours.def("_begin_recording", begin_recording);
  ours.def("_end_recording", end_recording);
  ours.def("_replay", replay);
}

}  // namespace markstep::frontend
