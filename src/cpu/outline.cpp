#include "cpu/outline.h"

#include <algorithm>
#include <unordered_map>

#include "graph/ops/convolution.h"
#include "graph/ops/indexing.h"
#include "graph/ops/movement.h"
#include "graph/ops/pooling.h"
#include "graph/ops/random.h"
#include "runtime/aten_node.h"

namespace markstep::cpu {
namespace {

template <class... Ops>
bool is_one_of(const Op& op) {
  return ((op.as<Ops>() != nullptr) || ...);
}

// Their attributes hold sizes or counts, which no rewrite reads but through their types. An op that
// is missing here only costs a whole compile.
bool may_differ(const Op& op) {
  return is_one_of<Input, Constant, Reshape, Broadcast, Slice, Strided, Update<Slice>,
                   Update<Strided>, Reinterpret, Iota, Bernoulli, CheckIndices, PlaceInRows,
                   AddRows, MaxPool, MaxPoolGrad, SumPool, SumPoolGrad, Resize, ResizeGrad,
                   ConvolutionImageGrad, AtenNode>(op);
}

bool are_alike(const Op& op, const Op& other) {
  if (op == other) return true;
  if (op.type() != other.type() || !may_differ(op)) return false;
  const auto* gradient = op.as<ConvolutionImageGrad>();
  return gradient == nullptr || gradient->how == other.as<ConvolutionImageGrad>()->how;
}

}  // namespace

Outline::Outline(const Graph& recorded) {
  std::unordered_map<int64_t, uint64_t> order = {{0, 0}, {1, 1}};
  uint64_t elements = 0;
  ops_.reserve(recorded.node_count());
  for (NodeId node = 0; node < recorded.node_count(); ++node) {
    ops_.push_back(recorded.op(node));
    const auto inputs = recorded.inputs(node);
    words_.push_back(uint64_t{recorded.result(node)} << 32 | inputs.size());
    words_.insert(words_.end(), inputs.begin(), inputs.end());
  }
  for (ValueId value = 0; value < recorded.value_count(); ++value) {
    const Type& type = recorded.type(value);
    words_.insert(words_.end(), {type.shape.size() << 8 | static_cast<uint8_t>(type.dtype),
                                 std::get<0>(type.layout.attrs())});
    for (const int64_t size : type.shape) {
      const auto [found, is_new] = order.try_emplace(size, sizes_.size());
      if (is_new) sizes_.push_back(size);
      words_.push_back(found->second);
    }
    if (!recorded.op_of(value).is(kSource)) elements += type.numel();
  }
  for (const Output& output : recorded.outputs())
    words_.push_back(uint64_t{output.value} << 32 | static_cast<uint32_t>(output.replaces));
  words_.push_back(std::bit_width(elements) / 2);
}

bool Outline::operator==(const Outline& other) const {
  return words_ == other.words_ && std::ranges::equal(ops_, other.ops_, are_alike);
}

std::optional<Op> Outline::resized(const Op& op, NodeId origin, const Outline& other) const {
  if (!may_differ(op)) return op;
  if (op == ops_[origin]) return other.ops_[origin];
  // A rewrite made it.
  const auto* reshape = op.as<Reshape>();
  if (reshape == nullptr && op.as<Broadcast>() == nullptr) return std::nullopt;
  Dims shape = reshape != nullptr ? reshape->shape : op.as<Broadcast>()->shape;
  for (int64_t& size : shape) {
    const auto found = std::ranges::find(sizes_, size);
    if (found == sizes_.end()) return std::nullopt;
    size = other.sizes_[found - sizes_.begin()];
  }
  return reshape != nullptr ? Op(Reshape{shape}) : Op(Broadcast{shape});
}

std::optional<Graph> Outline::resized(const Graph& rewritten, const Outline& other) const {
  Graph graph;
  for (NodeId node = 0; node < rewritten.node_count(); ++node) {
    std::optional<Op> op = resized(rewritten.op(node), rewritten.origin(node), other);
    if (!op) return std::nullopt;
    graph.set_origin(rewritten.origin(node));
    graph.add(std::move(*op), rewritten.inputs(node));
  }
  for (const Output& output : rewritten.outputs()) graph.add_output(output);
  return graph;
}

}  // namespace markstep::cpu
