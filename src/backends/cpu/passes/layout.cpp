#include "backends/cpu/passes/layout.h"

#include <unordered_map>
#include <unordered_set>

#include "backends/cpu/emit/implementation.h"
#include "ir/ops/movement.h"
#include "ir/rewriter.h"

namespace markstep::cpu {
namespace {

class LayoutChooser final : LayoutRequest {
 public:
  LayoutChooser(const Graph& old, bool follows) : old_(old), rewriter_(old), follows_(follows) {
    accesses_.reserve(old.value_count());
  }

  void run(Plan& plan) {
    for (const Extension& each : plan.reuse.extensions)
      growing_.insert(old_.outputs()[each.output].value);
    for (node_ = 0; node_ < old_.node_count(); ++node_) {
      inputs_ = rewriter_.inputs(node_);
      if (old_.op(node_).is(kView)) {
        add_view();
      } else {
        add_root();
      }
    }
    Graph& graph = rewriter_.graph();
    std::vector<bool> taken(graph.value_count());
    for (const Output& output : old_.outputs()) {
      graph.add_output({own_buffer(rewriter_.mapped(output.value), taken), output.replaces});
    }
    plan.accesses = std::move(accesses_);
    plan.graph = std::move(graph);
  }

 private:
  size_t input_count() const override { return inputs_.size(); }
  const Type& type(size_t input) const override { return old_.type(old_.inputs(node_)[input]); }
  const Dims& strides(size_t input) const override { return accesses_[inputs_[input]].strides; }
  const Dims& result_shape(size_t result = 0) const override {
    return old_.type(old_.result(node_) + result).shape;
  }

  void lay_out_result(size_t result, Layout layout) override {
    later_layouts_.emplace_back(result, layout);
  }

  void require(size_t input, Layout layout) override {
    const Type wanted{type(input).dtype, type(input).shape, layout};
    if (same_strides(wanted.shape, strides(input), wanted.strides())) return;
    // The backward pass wants a convolution's input in the same layout again, so the copy is
    // reused.
    const auto found = copies_.find(inputs_[input]);
    if (found != copies_.end() && rewriter_.graph().type(found->second) == wanted) {
      inputs_[input] = found->second;
    } else {
      const ValueId copy = add_copy(inputs_[input], layout);
      inputs_[input] = copies_[inputs_[input]] = copy;
    }
  }

  void require_adjacent_columns(size_t input) override {
    if (type(input).shape.back() != 1 && strides(input).back() != 1) require(input, {});
  }

  // A value is row-major when nothing has asked for another layout, so any other layout wins over
  // it.
  Layout follow_inputs(const Dims& shape) const override {
    for (size_t input = 0; input < inputs_.size() && follows_; ++input) {
      const Dims &own = type(input).shape, &steps = strides(input);
      bool steps_everywhere = own.rank() == shape.rank();
      for (int64_t axis = 0; axis < own.rank() && steps_everywhere; ++axis) {
        steps_everywhere = shape[axis] == 1 || (own[axis] > 1 && steps[axis] != 0);
      }
      if (!steps_everywhere || std::ranges::is_sorted(steps, std::greater())) continue;
      const Layout layout = Layout::of(shape, memory_order(own, steps));
      if (!layout.is_row_major()) return layout;
    }
    return {};
  }

  // A concatenation copies anyway, so it can give whatever its reader wants.
  Layout concat_layout(const Concat& op) const {
    const ValueId result = old_.result(node_);
    Type whole{type(0).dtype, result_shape(), follow_inputs(result_shape())};
    if (growing_.contains(result) && op.axis != whole.rank() - 1) {
      Dims order = identity_order(whole.rank());
      std::rotate(order.begin(), order.begin() + op.axis, order.begin() + op.axis + 1);
      return Layout::of(whole.shape, order);
    }
    const NodeId next = node_ + 1;
    if (next == old_.node_count() || old_.op(next).as<Reshape>() == nullptr ||
        old_.inputs(next)[0] != result) {
      return whole.layout;
    }
    Access access{result, whole.strides()};
    return old_.op(next).view(whole, {}, access) ? whole.layout : Layout{};
  }

  // The layout in which to copy an input that a view cannot address. A batch of transposed
  // matrices stays so if it can, since a matmul reads either and transposing is slow.
  Layout layout_for_view(const Op& op) const {
    const Type& x = type(0);
    if (!follows_ || x.rank() < 4 || strides(0).end()[-2] != 1) return {};
    Dims order = identity_order(x.rank());
    std::swap(order.end()[-2], order.back());
    Access access{kNoValue, dense_strides(x.shape, order)};
    return op.view(x, inputs_, access) ? Layout::of(x.shape, order) : Layout{};
  }

  void add_view() {
    const Op& op = old_.op(node_);
    Access access = accesses_[inputs_[0]];
    if (!op.view(type(0), inputs_, access)) {
      require(0, layout_for_view(op));
      access = accesses_[inputs_[0]];
      MS_INVARIANT(op.view(type(0), inputs_, access), "{} cannot view a dense value", op.name());
    }
    rewriter_.copy(node_, inputs_);
    accesses_.push_back(std::move(access));
  }

  void add_root() {
    const Op& op = old_.op(node_);
    Layout layout = old_.type(old_.result(node_)).layout;
    if (op.is(kElementwise)) {
      layout = follow_inputs(result_shape());
    } else if (op.is(kReduction)) {
      layout = Layout::of(result_shape(), memory_order(type(0).shape, strides(0)));
    } else if (const auto* concat = op.as<Concat>()) {
      layout = concat_layout(*concat);
    } else if (!op.is(kSource)) {
      layout = Implementations::of(op).arrange(op, *this);
    }
    Graph& graph = rewriter_.graph();
    const ValueId first = rewriter_.copy(node_, inputs_);
    for (ValueId result = first; result < graph.value_count(); ++result) {
      graph.set_layout(result, graph.type(result).shape == result_shape() ? layout : Layout{});
    }
    for (const auto& [index, own] : later_layouts_) graph.set_layout(first + index, own);
    later_layouts_.clear();
    for (ValueId result = first; result < graph.value_count(); ++result) {
      accesses_.push_back({result, graph.type(result).strides()});
    }
  }

  ValueId add_copy(ValueId value, Layout layout) {
    Graph& graph = rewriter_.graph();
    const ValueId copy = graph.add(Copy{}, {&value, 1});
    graph.set_layout(copy, layout);
    accesses_.push_back({copy, graph.type(copy).strides()});
    return copy;
  }

  // Each output needs a buffer of its own. So it is copied unless it is the whole of a computed
  // value that no other output uses.
  ValueId own_buffer(ValueId value, std::vector<bool>& taken) {
    Graph& graph = rewriter_.graph();
    const Access access = accesses_[value];
    Type type = graph.type(value);
    type.layout = Layout::of(type.shape, memory_order(type.shape, access.strides));
    if (graph.op_of(access.root).is(kSource) || taken[access.root] || !access.shifts.empty() ||
        graph.type(access.root).numel() != type.numel() ||
        !same_strides(type.shape, access.strides, type.strides())) {
      return add_copy(value, follows_ ? type.layout : Layout{});
    }
    taken[access.root] = true;
    graph.set_layout(value, type.layout);
    return value;
  }

  const Graph& old_;
  Rewriter rewriter_;
  bool follows_;
  std::vector<Access> accesses_;
  std::unordered_map<ValueId, ValueId> copies_;
  std::vector<std::pair<size_t, Layout>> later_layouts_;
  std::unordered_set<ValueId> growing_;
  NodeId node_ = 0;
  Rewriter::Ids inputs_;
};

}  // namespace

void choose_layouts(Plan& plan) { LayoutChooser(plan.graph, true).run(plan); }
void choose_plain_layouts(Plan& plan) { LayoutChooser(plan.graph, false).run(plan); }

}  // namespace markstep::cpu
