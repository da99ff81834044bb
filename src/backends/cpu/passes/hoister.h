// Gives a rewrite a value earlier than the old graph computes it, by computing it a second time.
#pragma once

#include <unordered_map>

#include "ir/rewriter.h"

namespace markstep::cpu {

class Hoister {
 public:
  Hoister(const Graph& old, Rewriter& rewriter) : old_(old), rewriter_(rewriter) {}

  // Whether a node is cheap, and has no effect but its results. A check of indices counts, since
  // its copy passes them on unchecked. The check itself stays where it was.
  static bool can_copy(const Op& op);

  // Each ancestor that is not in the new graph yet must be one that `can_copy`.
  Value value(ValueId old_value);

  // Adds a node in its turn. A source may be there already, and must not be there twice.
  void copy(NodeId node) {
    if (rewriter_.mapped(old_.result(node)) == kNoValue)
      rewriter_.copy(node, rewriter_.inputs(node));
  }

 private:
  ValueId find(ValueId old_value) const;
  void add_copy(NodeId node);

  const Graph& old_;
  Rewriter& rewriter_;
  std::unordered_map<ValueId, ValueId> copies_;
};

}  // namespace markstep::cpu
