#include "passes/legalise.h"

#include <deque>

#include "ir/ops/elementwise.h"
#include "ir/rewriter.h"

namespace markstep {
namespace {

// A deeper expansion can only be an op that decomposes into itself.
constexpr size_t kDeepestExpansion = 16;

Support support_of(const Graph& graph, NodeId node, const Target& target) {
  return target.support(graph.op(node), InputTypes(graph.types_of(graph.inputs(node))));
}

bool is_legal(Support support) {
  return support == Support::kNative || support == Support::kOnHost;
}

// Its results may be wider than the node's.
Values widened(const Op& op, Values inputs) {
  for (Value& input : inputs) input = cast(input, opmath_dtype(input.dtype()));
  return emit_all(op, inputs);
}

class Legaliser {
 public:
  using Ids = Rewriter::Ids;

  Legaliser(Graph& legal, const Target& target) : legal_(legal), target_(target) {}

  // Adds a node of `graph` on these inputs of the legal graph, and gives its results there.
  Ids add(const Graph& graph, NodeId node, const Ids& inputs, size_t depth = 0) {
    const Support support = support_of(graph, node, target_);
    if (!is_legal(support)) return expand(graph, node, inputs, support, depth);
    Ids results;
    for (ValueId result = legal_.add_like(graph, node, inputs); result < legal_.value_count();
         ++result)
      results.push_back(result);
    return results;
  }

 private:
  // The expansion is built apart, so that no illegal node ever enters the legal graph.
  Ids expand(const Graph& graph, NodeId node, const Ids& inputs, Support support, size_t depth) {
    const Op& op = graph.op(node);
    MS_INVARIANT(depth < kDeepestExpansion, "legalising {} does not end", op.name());
    if (expansions_.size() == depth) expansions_.emplace_back();
    Graph& expansion = expansions_[depth];
    expansion.clear();
    Values operands;
    for (const ValueId input : inputs)
      operands.emplace_back(expansion, expansion.add(placeholder_, {}, {&legal_.type(input), 1}));
    Values results =
        support == Support::kWidened ? widened(op, operands) : op.decompose(expansion, operands);
    conform(graph, node, results);

    Ids mapping = inputs;
    for (auto each = static_cast<NodeId>(inputs.size()); each < expansion.node_count(); ++each) {
      Ids own_inputs;
      for (const ValueId input : expansion.inputs(each)) own_inputs.push_back(mapping[input]);
      mapping.append(add(expansion, each, own_inputs, depth + 1));
    }
    Ids mapped;
    for (const Value result : results) mapped.push_back(mapping[result.id()]);
    return mapped;
  }

  // Rounds each result that was computed in a wider dtype, and checks that it has the node's type.
  static void conform(const Graph& graph, NodeId node, Values& results) {
    const Op& op = graph.op(node);
    const Graph::Results wanted = graph.results(node);
    if (results.empty())
      fail(ErrorKind::kNotImplemented, text("this back end cannot run {}", op.name()));
    MS_INVARIANT(results.size() == wanted.last - wanted.first, "{} was expanded into {} results",
                 op.name(), results.size());
    for (ValueId value = wanted.first; Value& result : results) {
      const Type& type = graph.type(value++);
      if (result.dtype() == opmath_dtype(type.dtype)) result = cast(result, type.dtype);
      MS_INVARIANT(result.dtype() == type.dtype && result.shape() == type.shape,
                   "{} was expanded into {}, not {}", op.name(), result.type(), type);
    }
  }

  Graph& legal_;
  const Target& target_;
  Op placeholder_ = Input{};      // Stands for each operand of an expansion, whatever its type.
  std::deque<Graph> expansions_;  // One for each depth, kept for its memory.
};

}  // namespace

void legalise(Plan& plan) {
  const Graph& graph = plan.graph;
  NodeId first = 0;
  while (first < graph.node_count() && is_legal(support_of(graph, first, plan.target))) ++first;
  if (first == graph.node_count()) return;

  Rewriter rewriter(graph);
  Legaliser legaliser(rewriter.graph(), plan.target);
  for (NodeId node = 0; node < graph.node_count(); ++node) {
    ValueId old = graph.result(node);
    for (const ValueId result : legaliser.add(graph, node, rewriter.inputs(node)))
      rewriter.map(old++, result);
  }
  plan.graph = rewriter.finish();
}

}  // namespace markstep
