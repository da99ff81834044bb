// The table of ATen ops that become our own primitives. Each family in `ops/` adds its rows.
//
// A family adds the functional op. Its in-place and `out=` overloads follow from that, unless they
// have rows of their own.
#pragma once

#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "frontend/lowering/call.h"
#include "support/registry.h"

namespace markstep::frontend {

// The parameters of `lower` are the call, and then the op's leading arguments in order. Their types
// say what it accepts. With any other argument, the op is declined.
template <class... Arguments>
Lowering lowering_of(Outcome (*lower)(Call&, Arguments...)) {
  return [lower](Call& call) -> Outcome {
    std::tuple<std::decay_t<Arguments>...> arguments;
    int index = 0;
    if (!std::apply([&](auto&... each) { return (call.get(index++, each) && ...); }, arguments)) {
      return kDecline;
    }
    return std::apply([&](auto&... each) { return lower(call, each...); }, arguments);
  };
}

class Lowerings {
 public:
  using Table = std::vector<std::pair<std::string, Lowering>>;

  template <class... Arguments>
  void add(std::string name, Outcome (*lower)(Call&, Arguments...)) {
    add_raw(std::move(name), lowering_of(lower));
  }

  void add_raw(std::string name, Lowering lowering) {
    table_.emplace_back(std::move(name), std::move(lowering));
  }

  static Table all() { return Registration<Lowerings>::make_table().table_; }

 private:
  Table table_;
};

// Each file in `ops` defines one.
using Family = Registration<Lowerings>;

}  // namespace markstep::frontend
