// What the fallback must know of an op, from its schema and tags and from what these leave out.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <vector>

#include "support/metrics.h"

namespace markstep::frontend {

struct OpTraits {
  static const OpTraits& of(const c10::OperatorHandle& op);

  std::vector<bool> is_written;  // Of each argument.
  bool is_custom = false;
  // Whether it can be a node: all returns are tensors, whose shapes do not depend on values.
  bool can_wait = false;
  // Only a boolean mask among its indices keeps it from that.
  bool can_wait_without_masks = false;
  // Whether its numbers can change without changing any shape.
  bool numbers_are_data = false;
  bool takes_host_tensors = false;
  // Whether another thread writes its tensors after it has returned.
  bool writes_later = false;
  Counter* calls = nullptr;
};

// Whether an op's composite kernel reads through data pointers, or refuses this device.
bool needs_real_memory(const c10::OperatorName& name);

}  // namespace markstep::frontend
