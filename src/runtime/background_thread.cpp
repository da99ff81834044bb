#include "runtime/background_thread.h"

namespace markstep {
namespace {

thread_local bool is_in_background = false;

}  // namespace

void mark_background_thread() { is_in_background = true; }
bool is_background_thread() { return is_in_background; }

}  // namespace markstep
