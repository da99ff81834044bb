// `torch.ops.markstep._collective`: records a collective, in buckets that travel one by one.
#include <torch/library.h>

#include "frontend/device/watch.h"
#include "frontend/registration.h"
#include "frontend/storage/storage.h"

namespace markstep::frontend {
namespace {

using RankLists = std::vector<std::vector<int64_t>>;

template <class Enum>
Enum enumerator_named(std::span<const std::string_view> names, std::string_view name) {
  const auto found = std::ranges::find(names, name);
  MS_INVARIANT(found != names.end(), "collectives have no {}", name);
  return static_cast<Enum>(found - names.begin());
}

std::vector<Dims> as_dims(const RankLists& lists) { return {lists.begin(), lists.end()}; }

// Gives a new tensor for each of a start's results.
void receive(Trace& trace, Value awaited, Value start, int64_t count, int device_index,
             std::vector<at::Tensor>& results) {
  for (int64_t index = 0; index < count; ++index) {
    const Value value = collective_result(awaited, start, index);
    const Geometry geometry{value.dtype(), value.shape(), row_major_strides(value.shape())};
    results.push_back(new_tensor(device_index, geometry));
    if (geometry.numel() != 0)
      write_view(trace, storage_ref(results.back().storage()), geometry, value);
  }
}

std::vector<at::Tensor> record_collective(at::TensorList tensors, at::IntArrayRef bucket_lengths,
                                          std::string_view kind, const std::string& name,
                                          const RankLists& groups, std::string_view reduction,
                                          double scale, int64_t root, const RankLists& pairs) {
  note_location(name);
  const Collective collective{
      enumerator_named<Collective::Kind>(Collective::kKindNames, kind), as_dims(groups),
      enumerator_named<Collective::Reduction>(Collective::kReductionNames, reduction), root,
      as_dims(pairs)};
  Device& device = device_of(tensors[0].storage());
  const std::shared_ptr<Communicator> communicator = device.communicator();
  MS_REQUIRE(communicator, "{} needs a replica, and {} is none", name, tensors[0].device().str());
  std::vector<at::Tensor> results;
  device.record([&](Trace& trace) {
    Values starts, last_start_and_channels{Value()};
    const at::Tensor* next = tensors.begin();
    for (const int64_t length : bucket_lengths) {
      Values operands{trace.scalar(DType::kF64, Element::of(scale))};
      while (std::ssize(operands) <= length) operands.push_back(read_tensor(trace, *next++));
      const auto [token, channel] =
          trace.start(communicator->prepare({collective, name, scale}), collective, operands);
      starts.push_back(last_start_and_channels[0] = token);
      last_start_and_channels.push_back(channel);
    }
    const Value awaited = emit(trace.graph(), AwaitCollectives{}, last_start_and_channels);
    for (size_t bucket = 0; bucket < starts.size(); ++bucket) {
      receive(trace, awaited, starts[bucket], bucket_lengths[bucket], tensors[0].device().index(),
              results);
    }
  });
  return results;
}

}  // namespace

void register_collectives() { own_library().def("_collective", record_collective); }

}  // namespace markstep::frontend
