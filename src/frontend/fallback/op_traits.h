// What the fallback must know of an op. Nearly all of it follows from the op's schema and tags.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <vector>

#include "support/metrics.h"

namespace markstep::frontend {

struct OpTraits {
  static const OpTraits& of(const c10::OperatorHandle& op);

  std::vector<bool> is_written;  // One flag for each argument.
  bool is_custom = false;
  // Whether it returns only tensors, whose shapes do not depend on values. Only then can it be a
  // node.
  bool has_static_shapes = false;
  // Whether its result's shape depends on values when a mask is among its indices.
  bool selects_by_index = false;
  // Whether its Scalar and float arguments can change without changing any shape.
  bool shapes_ignore_numbers = false;
  // Whether it takes LAPACK's pivots. They count from one, and a zero may not be caught.
  bool takes_pivots = false;
  // Whether it computes in float32 where the CPU has no kernel for a narrower float.
  bool may_widen = false;
  bool takes_host_tensors = false;
  // Whether its second return is on the host, whatever device the op runs on.
  bool returns_host_tensor = false;
  // Whether it returns a handle, and has written its tensors once that handle has been waited for.
  bool is_collective = false;
  // Whether another thread writes its tensors at some time after it has returned.
  bool writes_later = false;
  Counter* calls = nullptr;
};

// One flag for each argument.
std::vector<bool> written_arguments(const c10::FunctionSchema& schema);

// Whether the argument is a `Tensor?[]`, as the indices in `x[i, :, j]` are.
bool is_index_list(const c10::Argument& argument);

// Whether the op has only a kernel that calls other ops and writes through views. PyTorch withholds
// such kernels from the xla device, which it believes to have no views.
bool has_only_generic_kernel(const c10::OperatorHandle& op);

// Whether the device would otherwise run a composite kernel that does not give eager's answer.
bool must_avoid_composite_kernel(const c10::OperatorHandle& op);

}  // namespace markstep::frontend
