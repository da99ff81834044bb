// Binds the counters, the metrics and the measurements of the CPU's kernels.
#include "support/metrics.h"

#include "backends/cpu/instruction_set.h"
#include "backends/cpu/run/kernel_times.h"
#include "backends/cpu/run/peaks.h"
#include "backends/cpu/run/task_times.h"
#include "python/parts.h"
#include "runtime/host.h"

namespace markstep {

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
  module.def("set_task_timing", cpu::set_task_timing);
  module.def("take_task_times", [] {
    py::list rows;
    for (const cpu::TaskTimes& each : cpu::take_task_times())
      rows.append(py::make_tuple(each.kernel, each.threads, each.serial, each.aten, each.runs));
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

}  // namespace markstep
