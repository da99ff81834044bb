// `markstep._engine`: the private module under the Python packages.
#include <c10/util/Exception.h>
#include <unistd.h>

#include "backends/cpu/backend.h"
#include "backends/cpu/instruction_set.h"
#include "backends/cpu/run/kernel_times.h"
#include "backends/cpu/run/peaks.h"
#include "backends/pjrt/backend.h"
#include "frontend/device/execution_ban.h"
#include "frontend/device/random_stream.h"
#include "frontend/device/step.h"
#include "frontend/device/watch.h"
#include "frontend/install.h"
#include "python/parts.h"
#include "runtime/bystander.h"
#include "runtime/devices.h"
#include "runtime/host.h"
#include "runtime/precision.h"
#include "runtime/waiting.h"
#include "support/container.h"
#include "support/faults.h"
#include "support/memory_cache.h"
#include "support/metrics.h"

namespace markstep {
namespace {

// From a wait that Ctrl-C ended until the next step end.
std::atomic<bool> wait_was_interrupted = false;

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

// Lets other threads run, and raises KeyboardInterrupt.
void wait_as_python_does(c10::function_ref<bool()> wait_a_little) {
  std::optional<py::gil_scoped_release> released;
  if (Py_IsInitialized() != 0 && PyGILState_Check() != 0) released.emplace();
  while (!wait_a_little()) {
    if (Py_IsInitialized() == 0) continue;
    const py::gil_scoped_acquire held;
    if (PyErr_CheckSignals() == 0) continue;
    wait_was_interrupted = true;
    throw py::error_already_set();
  }
}

void translate(std::exception_ptr thrown) {
  try {
    std::rethrow_exception(std::move(thrown));
  } catch (const c10::IndexError& error) {
    PyErr_SetString(PyExc_IndexError, error.what_without_backtrace());
  } catch (const c10::ValueError& error) {
    PyErr_SetString(PyExc_ValueError, error.what_without_backtrace());
  } catch (const c10::TypeError& error) {
    PyErr_SetString(PyExc_TypeError, error.what_without_backtrace());
  } catch (const c10::NotImplementedError& error) {
    PyErr_SetString(PyExc_NotImplementedError, error.what_without_backtrace());
  } catch (const c10::LinAlgError& error) {
    PyErr_SetString(py::module_::import("torch.linalg").attr("LinAlgError").ptr(),
                    error.what_without_backtrace());
  } catch (const c10::OutOfMemoryError& error) {
    PyErr_SetString(py::module_::import("torch").attr("OutOfMemoryError").ptr(),
                    error.what_without_backtrace());
  } catch (const c10::Error& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what_without_backtrace());
  }
}

void define_devices(py::module_& module) {
  const Unlocked unlocked;
  module.def("device_count", device_count);
  module.def("default_device", default_device);
  module.def("set_default_device", set_default_device);
  module.def(
      "sync",
      [](int index, bool waits) {
        wait_was_interrupted = false;
        frontend::end_step(index, waits);
      },
      unlocked);
  module.def("wait_was_interrupted", [] { return wait_was_interrupted.load(); });
  module.def("fail_at_exit", [] { on_exit(turn_success_into_failure, nullptr); });
  module.def("park_daemon_threads_at_exit", park_daemon_threads_at_exit);
  module.def("started_devices", started_devices);
  module.def("submit", [](int index) { device(index).submit(); }, unlocked);
  module.def("submit_step", [](int index) { device(index).end_step(); }, unlocked);
  module.def("submit_eagerly", [](int index) { device(index).submit(true); }, unlocked);
  module.def(
      "wait",
      [](int index) {
        frontend::note_place("wait");
        device(index).wait();
      },
      unlocked);
  module.def("finish", [] { for_each_device(&Device::finish); }, unlocked);
  module.def("finish_checks", [] { for_each_device(&Device::finish_checks); }, unlocked);
  module.def("allow_execution", frontend::allow_execution);
  module.def("is_execution_allowed", frontend::is_execution_allowed);
  module.def("exchange_call_digest", frontend::exchange_call_digest);
  module.def("has_started", has_started);
  module.def("cached_program_count",
             [](int index) { return device(index).cached_program_count(); });
  module.def("rng_state", frontend::random_state);
  module.def("set_rng_state", frontend::set_random_state);
  module.def("set_highest_precision", set_highest_precision);
}

void define_resources(py::module_& module) {
  module.def("memory_use", [] {
    const MemoryUse use = memory_use();
    return std::pair(use.used, use.peak);
  });
  module.def("cached_memory", [] { return memory_use().cached; });
  module.def(
      "empty_cache",
      [] {
        for_each_device(&Device::release_memory);
        release_cached_memory();
      },
      Unlocked());
  module.def("container_memory_limit", container_memory_limit);
  module.def("container_cpu_limit", container_cpu_limit);
  module.def("find_container_under", find_container_under);
  module.def("thread_count", host_threads);
  module.def("inject_faults", [](const std::string& resource, int64_t granted, int64_t refused) {
    MS_REQUIRE(resource == "memory" || resource == "thread", "there is no resource {}", resource);
    return inject_faults(resource == "memory" ? Resource::kMemory : Resource::kThread, granted,
                         refused);
  });
}

// A place in a step on one device, such as the end of an optimizer's update.
struct UpdateMark {
  Device& device;
  StepMark mark;
};

UpdateMark mark_here(int index) {
  UpdateMark here{device(index), {}};
  // Ending an update that is not there only makes a mark, one that can also be waited for.
  here.device.record([&](const Trace& trace) {
    here.mark = trace.is_updating() ? trace.mark() : here.device.end_update();
  });
  return here;
}

// Never released, since that could come after the interpreter's end.
PyObject* failure_callback = nullptr;

void call_failure_callback() {
  if (failure_callback == nullptr || Py_IsInitialized() == 0) return;
  const py::gil_scoped_acquire held;
  py::handle{failure_callback}();
}

void define_recovery(py::module_& module) {
  py::class_<UpdateMark>(module, "Update")
      .def("is_submitted",
           [](const UpdateMark& update) { return update.device.is_submitted(update.mark); })
      .def("is_undone", [](const UpdateMark& update) { return update.mark.is_undone(); })
      .def("is_settled",
           [](const UpdateMark& update) { return update.device.is_settled(update.mark); })
      .def(
          "wait_for_checks",
          [](const UpdateMark& update) { update.device.wait_for_checks(update.mark); }, Unlocked());
  module.def("begin_update", [](int index) { device(index).begin_update(); }, Unlocked());
  module.def(
      "end_update", [](int index) { return UpdateMark{device(index), device(index).end_update()}; },
      Unlocked());
  module.def("mark", mark_here, Unlocked());
  module.def("become_bystander", become_bystander);
  module.def("on_failure",
             [](py::function callback) { failure_callback = callback.release().ptr(); });
  set_failure_listener(call_failure_callback);
  frontend::register_step_queries();
}

void define_kernel_facts(py::module_& module) {
  module.def("instruction_set", [] { return cpu::chosen_kernels().instruction_set; });
  module.def("measure_peaks", [] {
    const cpu::Peaks peaks = cpu::measure_peaks(host_threads());
    return std::pair(peaks.flops, peaks.bytes);
  });
  module.def("take_kernel_times", [] {
    py::list rows;
    for (const cpu::KernelCost& each : cpu::take_kernel_times()) {
      rows.append(py::make_tuple(each.name, each.calls, each.seconds, each.flops, each.bytes));
    }
    return rows;
  });
}

void define_metrics(py::module_& module) {
  module.def("counter_names", used_counter_names);
  module.def("counter_value", [](const std::string& name) -> std::optional<int64_t> {
    const int64_t value = counter_value(name);
    return value != 0 ? std::optional(value) : std::nullopt;
  });
  module.def("metric_names", used_metric_names);
  module.def("metric_data", [](const std::string& name) -> py::object {
    const MetricData data = metric_data(name);
    if (data.total_samples == 0) return py::none();
    return py::make_tuple(data.total_samples, data.accumulator, data.recent);
  });
  module.def("metric_unit", [](const std::string& name) {
    const Unit unit = metric_data(name).unit;
    return unit == Unit::kNanoseconds ? "time" : unit == Unit::kBytes ? "bytes" : "count";
  });
  module.def("add_to_counter",
             [](const std::string& name, int64_t amount) { counter(name).add(amount); });
  module.def("clear_counters", clear_counters);
  module.def("clear_metrics", clear_metrics);
}

}  // namespace
}  // namespace markstep

PYBIND11_MODULE(_engine, module) {
  using namespace markstep;
  py::register_local_exception_translator(translate);
  set_waiter(wait_as_python_does);
  set_backend([](int device_index) {
    auto on_plugin = pjrt::make_backend(device_index);
    return on_plugin ? std::move(on_plugin) : cpu::make_backend();
  });
  frontend::install();
  define_devices(module);
  define_resources(module);
  define_recovery(module);
  define_kernel_facts(module);
  define_metrics(module);
  define_pjrt(module);
  define_replicas(module);
  define_profiler(module);
}
