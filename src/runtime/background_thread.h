// A background thread, such as that of the asynchronous closures, works beside the training loop.
// It leaves the device's failures for the loop to raise, and its own reads raise only if the value
// that they read is poisoned.
#pragma once

namespace markstep {

// Both apply to the calling thread.
void mark_background_thread();
bool is_background_thread();

}  // namespace markstep
