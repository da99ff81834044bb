#pragma once

#include <cstdint>

namespace at {
class Tensor;
}

namespace markstep::frontend {

// Autograd finds a view's gradient on this device by replaying the ops that made the view. It does
// not see a later `t_` or `squeeze_`, and would give a wrongly ordered gradient. This adds the
// view's present sizes and strides to the replay.
void replay_new_strides(const at::Tensor& view, int64_t offset_change);

}  // namespace markstep::frontend
