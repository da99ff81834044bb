#pragma once

#include "ir/graph.h"

namespace markstep {

// Gives each of its inputs unchanged, once all of them are computed. It is neither a view nor
// elementwise, so no pass merges, fuses or recomputes work across it.
struct Barrier {
  static constexpr std::string_view kName = "barrier";
  static constexpr Trait kTraits = kNoTraits;
  int count;  // The number of inputs.

  auto attrs() const { return std::tie(count); }
  static std::string label() { return std::string(kName); }
  Types infer(InputTypes in) const {
    MS_INVARIANT(std::cmp_equal(in.size(), count), "a barrier for {} values is given {}", count,
                 in.size());
    Types results;
    for (size_t input = 0; input < in.size(); ++input)
      results.push_back({in[input].dtype, in[input].shape});
    return results;
  }
};

}  // namespace markstep
