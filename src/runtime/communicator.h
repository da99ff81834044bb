// What the runtime asks of the link between replicas.
#pragma once

#include <chrono>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ir/type.h"
#include "support/place.h"

namespace markstep {

struct Collective {
  enum class Kind : uint8_t {
    kReduce,     // Each tensor becomes the members' combined, times `scale`.
    kBroadcast,  // Each tensor becomes that of `source`.
    kGather,     // One tensor [...] gives the members', as [members, ...].
    kAllToAll,   // Of one tensor [members, ...], part j goes to member j.
    kPermute,    // One tensor goes to `targets`, and that of `source` comes back, or else zeros.
    kMessage,    // The same between two members, in an order apart from the other kinds'.
  };
  static constexpr int kNobody = -1;

  Kind kind;
  std::string name;  // The members must agree on it, and on the tensors' types.
  std::vector<int> members;
  std::string reduction = {};
  double scale = 1;
  int source = kNobody;
  std::vector<int> targets = {};
  PlacePtr place = current_place();
};

// One collective, from its recording to its end.
class Transfer {
 public:
  virtual ~Transfer() = default;

  // Copies its dense inputs and returns. The order of the starts is that of the collectives.
  virtual void start(std::span<const Type> types, const std::byte* const* inputs) = 0;
  // Unless it has started, fails it on every member.
  virtual void abandon(const std::string& reason) = 0;
  // Whether it has ended. Raises if it has failed.
  virtual bool wait_for(std::chrono::milliseconds time) = 0;
  // Once it has ended; in the layout of that input.
  virtual const std::byte* result(size_t index) const = 0;

  void wait() {
    while (!wait_for(std::chrono::hours(1))) {
    }
  }
};

class Communicator {
 public:
  virtual ~Communicator() = default;

  virtual std::shared_ptr<Transfer> prepare(Collective collective) = 0;
  // Fails all transfers, here and on the other replicas. `reason` follows "rank N".
  virtual void close(const std::string& reason) = 0;
};

}  // namespace markstep
