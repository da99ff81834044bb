// A checkpoint runs its function twice, and both runs must save the same tensors for backward. A
// dispatch mode may cover only one of them, so there it must not decide how a composite is done.
#pragma once

#include <ATen/SavedTensorHooks.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>

namespace markstep::frontend {

// Whether dispatch modes are watching a checkpoint's run. PyTorch's tracing modes do not count:
// they cover both runs, and must see every op.
inline bool is_watched_in_checkpoint() {
  using Modes = c10::impl::TorchDispatchModeTLS;
  using Key = c10::impl::TorchDispatchModeKey;
  return c10::impl::dispatch_mode_enabled() && at::SavedTensorDefaultHooks::get_hooks() &&
         !Modes::get_mode(Key::PROXY) && !Modes::get_mode(Key::FAKE) &&
         !Modes::get_mode(Key::FUNCTIONAL);
}

// In a checkpoint, calls `function` as if no dispatch mode were on.
template <class Function>
auto unwatched_in_checkpoint(const Function& function) {
  if (!is_watched_in_checkpoint()) return function();
  const c10::impl::ExcludeDispatchKeyGuard no_modes(c10::DispatchKey::Python);
  return function();
}

}  // namespace markstep::frontend
