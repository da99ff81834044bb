// What the runtime asks of the link between replicas.
#pragma once

#include <chrono>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ir/ops/collectives.h"
#include "support/source_location.h"

namespace markstep {

// One replica's call of a collective.
struct CollectiveCall {
  Collective collective;
  std::string name;  // The members must agree on it, on the scale, and on the tensors' types.
  double scale = 1;
  SourceLocationPtr place = current_location();
};

// One collective, from its recording to its end.
class Transfer {
 public:
  virtual ~Transfer() = default;

  // Copies its dense inputs and returns. The order of the starts is that of the collectives.
  virtual void start(std::span<const Type> types, const std::byte* const* inputs) = 0;
  // Unless it has started, fails it on every member.
  virtual void abandon(const std::string& reason) = 0;
  // Returns whether it has ended. Raises if it has failed.
  virtual bool wait_for(std::chrono::milliseconds time) = 0;
  // A result, once the transfer has ended. It has the layout of the input with that index.
  virtual const std::byte* result(size_t index) const = 0;

  void wait() {
    while (!wait_for(std::chrono::hours(1))) {
    }
  }
};

class Communicator {
 public:
  virtual ~Communicator() = default;

  virtual std::shared_ptr<Transfer> prepare(CollectiveCall call) = 0;
  // Fails all transfers, here and on the other replicas. `reason` follows "rank N".
  virtual void close(const std::string& reason) = 0;
};

}  // namespace markstep
