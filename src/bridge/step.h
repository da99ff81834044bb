#pragma once

namespace markstep::bridge {

// Submits the device's pending work, and raises a failure of earlier work.
void end_step(int device_index, bool waits);

}  // namespace markstep::bridge
