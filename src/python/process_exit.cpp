// Controls how the process ends, in ways that Python code cannot.
#include <unistd.h>

#include "python/parts.h"

namespace markstep {
namespace {

// Python ignores an exception in an exit handler, and `os._exit` there would skip the other
// handlers and lose buffered files. This runs after them all.
void turn_success_into_failure(int status, void* /*unused*/) {
  if (status != 0) return;
  std::fflush(nullptr);
  std::_Exit(1);
}

bool is_python_finalizing() {
#if PY_VERSION_HEX >= 0x030D0000
  return Py_IsFinalizing() != 0;
#else
  return _Py_IsFinalizing() != 0;
#endif
}

// Before 3.14, a Python that is finalizing ends each daemon thread that asks for the GIL, by
// unwinding its stack. The GIL is asked for in destructors, PyTorch's as well as ours, where that
// terminates the process. Such a thread sleeps instead until the process ends, as it does in 3.14.
void park_daemon_threads_at_exit() {
  static const std::thread::id kExitingThread = std::this_thread::get_id();
  static const std::terminate_handler kEarlier = std::set_terminate([] {
    if (is_python_finalizing() && std::this_thread::get_id() != kExitingThread &&
        !std::current_exception()) {
      while (true) pause();
    }
    kEarlier();
  });
}

}  // namespace

void define_process_exit(py::module_& module) {
  module.def("fail_at_exit", [] { on_exit(turn_success_into_failure, nullptr); });
  module.def("park_daemon_threads_at_exit", park_daemon_threads_at_exit);
}

}  // namespace markstep
