#include "bridge/step.h"

#include "bridge/execution_ban.h"
#include "bridge/watch.h"
#include "runtime/devices.h"
#include "support/metrics.h"

namespace markstep::bridge {

void end_step(int device_index, bool waits) {
  static Counter& steps = counter("MarkStep");
  require_execution_allowed();
  Device& chosen = device(device_index);
  steps.add();
  note_place("sync");
  const Span span("sync", "sync", current_place());
  chosen.submit();
  if (waits) chosen.wait();
  chosen.raise_failure();
}

}  // namespace markstep::bridge
