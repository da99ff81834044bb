#include "backends/cpu/passes/spectra/box.h"

#include <algorithm>
#include <utility>

namespace markstep::cpu::spectra {

int64_t IndexSet::count_below(int64_t index) const {
  int64_t total = 0;
  for (const auto [first, last] : runs) total += std::clamp(index, first, last) - first;
  return total;
}

void IndexSet::add(const IndexSet& other) {
  std::vector<Run> all;
  std::ranges::merge(runs, other.runs, std::back_inserter(all), {}, &Run::first, &Run::first);
  runs.clear();
  for (const Run& run : all) {
    if (runs.empty() || runs.back().last < run.first) runs.push_back(run);
    runs.back().last = std::max(runs.back().last, run.last);
  }
}

IndexSet IndexSet::within(int64_t first, int64_t length) const {
  IndexSet part;
  for (const Run& run : runs) {
    const Run own{std::max<int64_t>(run.first - first, 0), std::min(run.last - first, length)};
    if (own.first < own.last) part.runs.push_back(own);
  }
  return part;
}

Box Box::whole(const Dims& shape) {
  Box box;
  for (const int64_t size : shape) box.axes.push_back({{{0, size}}});
  return box;
}

Dims Box::shape() const {
  Dims sizes;
  for (const IndexSet& axis : axes) sizes.push_back(axis.count());
  return sizes;
}

void Box::add(const Box& other) {
  if (other.is_empty()) return;
  if (is_empty()) axes = other.axes;
  for (size_t axis = 0; axis < axes.size(); ++axis) axes[axis].add(other.axes[axis]);
}

Box Box::within(const Dims& starts, const Dims& shape) const {
  Box part;
  for (size_t axis = 0; axis < axes.size(); ++axis)
    part.axes.push_back(axes[axis].within(starts[axis], shape[axis]));
  return part;
}

Box Box::permuted(const Dims& order) const {
  Box turned;
  for (const int64_t axis : order) turned.axes.push_back(axes[axis]);
  return turned;
}

}  // namespace markstep::cpu::spectra
