#pragma once

namespace markstep::frontend {

// Submits the device's pending work, and raises a failure of earlier work.
void end_step(int device_index, bool waits);

// `torch.ops.markstep._is_from_failed_step`.
void register_step_queries();

}  // namespace markstep::frontend
