#include "frontend/device/execution_ban.h"

#include "frontend/storage/storage.h"

namespace markstep::frontend {
namespace {

thread_local bool is_allowed = true;

}  // namespace

bool allow_execution(bool allowed) { return std::exchange(is_allowed, allowed); }

bool is_execution_allowed() { return is_allowed; }

void require_execution_allowed() {
  MS_REQUIRE(is_allowed, "Unexpected execution happens inside the compiled function, exiting");
}

void require_readable(const c10::Storage& storage) {
  if (is_allowed) return;
  device_of(storage).record([&](Trace& /*locked*/) {
    if (storage_ref(storage).contents->pending != kNoValue) require_execution_allowed();
  });
}

}  // namespace markstep::frontend
