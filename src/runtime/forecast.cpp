#include "runtime/forecast.h"

#include <algorithm>
#include <map>

#include "ir/ops/movement.h"
#include "runtime/ancestors.h"

namespace markstep {
namespace {

// The node count at the last write that can run ahead. That rules out a write which needs a buffer
// that the read did not know of, and one that must be in place, such as a weight's update.
NodeId end_of_forecast(const PendingWork& work, NodeId read_at) {
  NodeId first_input = read_at, end = read_at;
  while (first_input < work.graph.node_count() && work.graph.op(first_input).as<Input>() == nullptr)
    ++first_input;
  for (const StorageWrite& write : work.writes) {
    const PendingWork::Storage& storage = work.storages[write.output];
    if (write.node_count <= read_at || storage.value == kNoValue) continue;
    if (write.node_count > first_input || storage.has_buffer) break;
    end = write.node_count;
  }
  return end;
}

// What the storages and the later nodes need from the first `end` nodes.
std::vector<ValueId> values_across(const PendingWork& work, ValueId read, NodeId end) {
  const Graph& graph = work.graph;
  std::vector<ValueId> values{read};
  std::vector<bool> is_listed(graph.value_count());
  is_listed[read] = true;
  const auto need = [&](ValueId value, bool is_held) {
    if (graph.producer(value) >= end) return;
    const auto bytes = [&](ValueId of) { return graph.type(of).bytes(); };
    const auto viewed = [&](ValueId view) { return graph.inputs(graph.producer(view))[0]; };
    ValueId base = value;
    while (!is_listed[base] && graph.op_of(base).is(kView) && bytes(viewed(base)) <= bytes(base))
      base = viewed(base);
    if (is_listed[base] || graph.op_of(base).is(kSource)) return;
    // A storage takes a buffer with no copy only if that has the storage's own shape.
    values.push_back(is_held && bytes(base) == bytes(value) ? value : base);
    is_listed[values.back()] = true;
  };
  Ancestors used(graph);
  used.add_fallible_nodes(end);
  for (const PendingWork::Storage& storage : work.storages) {
    if (storage.value == kNoValue) continue;
    used.add_value(storage.value);
    need(storage.value, true);
  }
  for (NodeId node = end; node < graph.node_count(); ++node) {
    if (!used.has_node(node)) continue;
    for (const ValueId input : graph.inputs(node)) need(input, false);
  }
  return values;
}

std::vector<bool> starts_of_slices(const Graph& graph) {
  std::vector<bool> is_start(graph.value_count());
  for (NodeId node = 0; node < graph.node_count(); ++node) {
    const Op& op = graph.op(node);
    if (!op.is(kView) && op.as<Update<Slice>>() == nullptr && op.as<Update<Strided>>() == nullptr)
      continue;
    for (const ValueId input : graph.inputs(node).subspan(1)) is_start[input] = true;
  }
  return is_start;
}

}  // namespace

std::optional<Forecast> Forecast::learn(const Trace& trace, const PendingWork& work,
                                        const ReadPoint& read) {
  const Graph& graph = work.graph;
  const NodeId end = end_of_forecast(work, read.node_count);
  if (end == read.node_count) return std::nullopt;
  Forecast made;
  made.outputs_ = values_across(work, read.value, end);
  int64_t still_needed = 0;
  for (const ValueId value : made.outputs_)
    still_needed += graph.producer(value) < read.node_count ? graph.type(value).bytes() : 0;
  if (still_needed > read.activation_bytes * 3 / 4) return std::nullopt;

  std::map<std::pair<DType, decltype(Element::bits)>, size_t> earlier;
  const std::vector<bool> is_start = starts_of_slices(graph);
  std::vector<ValueId> identity(graph.value_count());
  for (NodeId node = 0; node < end; ++node) {
    copy_node(graph, node, made.graph_, identity);
    const auto* scalar = graph.op(node).as<Scalar>();
    if (scalar == nullptr) continue;
    const Element element = trace.scalar_at(scalar->index);
    const std::pair key(scalar->dtype, element.bits);
    if (node < read.node_count) {
      earlier.try_emplace(key, scalar->index);
      continue;
    }
    LaterScalar& later = made.later_scalars_.emplace_back(element);
    // Kernels trust a start to be in range, so it is never guessed to be another number.
    if (const auto same = earlier.find(key); same != earlier.end() && !is_start[graph.result(node)])
      later.repeats = same->second;
  }
  made.locations_ = trace.locations();
  made.read_at_ = read.node_count;
  return made;
}

bool Forecast::has_same_nodes(const Graph& trace, NodeId count) const {
  for (NodeId node = 0; node < count; ++node) {
    if (trace.op(node) != graph_.op(node) ||
        !std::ranges::equal(trace.inputs(node), graph_.inputs(node)))
      return false;
  }
  return true;
}

bool Forecast::starts_as(const Graph& trace, ValueId read) const {
  return read == outputs_[0] && trace.node_count() == read_at_ && has_same_nodes(trace, read_at_);
}

std::vector<Element> Forecast::extend(std::vector<Element> scalars) const {
  for (const auto& [element, repeats] : later_scalars_)
    scalars.push_back(repeats ? scalars[*repeats] : element);
  return scalars;
}

bool Forecast::has_come_true(const Trace& trace, std::span<const Element> foreseen) const {
  if (trace.graph().node_count() < graph_.node_count() ||
      !has_same_nodes(trace.graph(), graph_.node_count()))
    return false;
  for (int32_t index = 0; index < std::ssize(foreseen); ++index) {
    if (trace.scalar_at(index).bits != foreseen[index].bits) return false;
  }
  return true;
}

}  // namespace markstep
