// `torch.ops.markstep._collective`: records a collective, in buckets that travel one by one.
#include <torch/library.h>

#include "frontend/device/watch.h"
#include "frontend/registration.h"
#include "frontend/storage/storage.h"
#include "runtime/collective_nodes.h"

namespace markstep::frontend {
namespace {

Collective::Kind kind_named(std::string_view name) {
  constexpr std::array<std::string_view, 6> kNames = {"reduce",     "broadcast", "gather",
                                                      "all_to_all", "permute",   "message"};
  const auto* found = std::ranges::find(kNames, name);
  MS_INVARIANT(found != kNames.end(), "{} is no kind of collective", name);
  return static_cast<Collective::Kind>(found - kNames.begin());
}

at::Tensor receive(Trace& trace, Received op, Value token, Value transfer, int device_index) {
  const Geometry geometry{op.type.dtype, op.type.shape, row_major_strides(op.type.shape)};
  at::Tensor result = new_tensor(device_index, geometry);
  if (geometry.numel() != 0)
    write_view(trace, storage_ref(result.storage()), geometry,
               emit(std::move(op), {token, transfer}));
  return result;
}

std::vector<at::Tensor> record_collective(at::TensorList tensors, at::IntArrayRef bucket_lengths,
                                          std::string_view kind, std::string name,
                                          at::IntArrayRef members, std::string reduction,
                                          double scale, int64_t source, at::IntArrayRef targets) {
  note_place(name);
  const Collective call{kind_named(kind),
                        std::move(name),
                        {members.begin(), members.end()},
                        std::move(reduction),
                        scale,
                        static_cast<int>(source),
                        {targets.begin(), targets.end()}};
  const bool keeps_positions =
      call.kind == Collective::Kind::kReduce || call.kind == Collective::Kind::kBroadcast;
  Device& device = device_of(tensors[0].storage());
  const std::shared_ptr<Communicator> communicator = device.communicator();
  MS_REQUIRE(communicator, "{} needs a replica, and {} is none", call.name,
             tensors[0].device().str());
  std::vector<at::Tensor> results;
  device.record([&](Trace& trace) {
    Values awaited{Value()};
    const at::Tensor* next = tensors.begin();
    for (const int64_t length : bucket_lengths) {
      Values bucket;
      while (std::ssize(bucket) < length) bucket.push_back(read_tensor(trace, *next++));
      const auto [token, transfer] =
          trace.start(communicator->prepare(call), bucket, keeps_positions);
      awaited[0] = token;
      awaited.push_back(transfer);
    }
    const Value ended = emit(trace.graph(), AwaitTransfers{}, awaited);
    for (size_t bucket = 0; bucket < bucket_lengths.size(); ++bucket) {
      for (int64_t index = 0; index < bucket_lengths[bucket]; ++index) {
        const at::Tensor& input = tensors[results.size()];
        Type type{from_torch(input.scalar_type()), Dims(input.sizes())};
        if (call.kind == Collective::Kind::kGather)
          type.shape.insert(type.shape.begin(), std::ssize(members));
        results.push_back(receive(trace, {index, type, keeps_positions}, ended, awaited[bucket + 1],
                                  input.device().index()));
      }
    }
  });
  return results;
}

}  // namespace

void register_collectives() { own_library().def("_collective", record_collective); }

}  // namespace markstep::frontend
