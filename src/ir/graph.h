// The dataflow graph of one step: pure ops on immutable values, in flat arrays. Nodes come after
// their inputs, so every walk is a loop and no depth can overflow the stack.
#pragma once

#include <array>
#include <initializer_list>
#include <memory>
#include <optional>
#include <ranges>
#include <span>
#include <vector>

#include "ir/op.h"

namespace markstep {

struct Output {
  ValueId value;
  // The input that holds the same storage's old value, or -1. Only it may be overwritten.
  int32_t replaces = -1;

  bool operator==(const Output&) const = default;
};

class Graph {
 public:
  // Returns the first result; the others follow it.
  ValueId add(Op op, std::span<const ValueId> inputs);
  // The same, for a caller that already knows the result types, layouts included.
  ValueId add(Op op, std::span<const ValueId> inputs, std::span<const Type> results);
  void add_output(Output output);
  // Keeps its memory, for the next graph.
  void clear();
  // Makes room for as many nodes as `other` has.
  void reserve_like(const Graph& other);
  void shrink_to_fit();
  // Drops the other nodes, which no kept node or output may use. The rest are numbered anew.
  void keep_only(const std::vector<bool>& kept);
  // Adds a node of another graph, with its types, on these inputs.
  ValueId add_like(const Graph& other, NodeId node, std::span<const ValueId> inputs);
  // Nodes added from now on stand for this node of the recorded graph, and not for themselves.
  void set_origin(NodeId recorded) { origin_ = recorded; }
  void set_layout(ValueId value, Layout layout) { values_[value].type.layout = layout; }

  NodeId node_count() const { return static_cast<NodeId>(nodes_.size()); }
  ValueId value_count() const { return values_.size(); }
  const Op& op(NodeId node) const { return nodes_[node].op; }
  NodeId origin(NodeId node) const { return nodes_[node].origin; }
  std::span<const ValueId> inputs(NodeId node) const {
    return std::span(edges_).subspan(nodes_[node].first_edge, nodes_[node].input_count);
  }
  ValueId result(NodeId node) const { return nodes_[node].first_result; }
  struct Results {
    struct Iterator {
      ValueId value;
      ValueId operator*() const { return value; }
      void operator++() { ++value; }
      bool operator==(const Iterator&) const = default;
    };
    ValueId first, last;
    Iterator begin() const { return {first}; }
    Iterator end() const { return {last}; }
  };
  Results results(NodeId node) const {
    return {result(node), result(node) + nodes_[node].result_count};
  }
  const Type& type(ValueId value) const { return values_[value].type; }
  NodeId producer(ValueId value) const { return values_[value].producer; }
  const Op& op_of(ValueId value) const { return op(producer(value)); }
  const std::vector<Output>& outputs() const { return outputs_; }

  c10::SmallVector<const Type*, 4> types_of(std::span<const ValueId> values) const;
  Types infer(const Op& op, std::span<const ValueId> inputs) const;

  // Kept up to date as the graph grows.
  uint64_t hash() const { return hash_; }
  bool operator==(const Graph& other) const;

 private:
  struct Node {
    Op op;
    uint32_t first_edge, input_count;
    ValueId first_result;
    uint32_t result_count;
    NodeId origin;

    bool operator==(const Node&) const = default;
  };
  struct ValueInfo {
    Type type;
    NodeId producer;
  };
  // Grows a block at a time, so that references to types survive an `add`. A deque does that too,
  // but allocates for every five values.
  class ValueList {
   public:
    ValueList() = default;
    ValueList(const ValueList& other);
    ValueList(ValueList&& other) noexcept { swap(other); }
    ValueList& operator=(ValueList other) noexcept {
      swap(other);
      return *this;
    }
    ~ValueList() = default;

    ValueId size() const { return size_; }
    ValueInfo& operator[](ValueId value) const {
      return (*blocks_[value / kBlockSize])[value % kBlockSize];
    }
    void add(const Type& type, NodeId producer);
    void truncate(ValueId size) { size_ = size; }

   private:
    static constexpr ValueId kBlockSize = 32;
    using Block = std::array<ValueInfo, kBlockSize>;

    void swap(ValueList& other) noexcept {
      blocks_.swap(other.blocks_);
      std::swap(size_, other.size_);
    }

    std::vector<std::unique_ptr<Block>> blocks_;
    ValueId size_ = 0;
  };

  // Adds the node whose results are the values from `first_result` on.
  ValueId add_node(Op op, std::span<const ValueId> inputs, ValueId first_result);
  void add_to_hash(NodeId node);

  std::vector<Node> nodes_;
  std::vector<ValueId> edges_;
  ValueList values_;
  std::vector<Output> outputs_;
  uint64_t hash_ = 0;
  std::optional<NodeId> origin_;
};

// How often each value is an input or an output.
std::vector<uint32_t> use_counts(const Graph& graph);

inline const Type& Value::type() const { return graph_->type(id_); }

Value emit(Graph& graph, Op op, std::span<const Value> inputs = {});
// The same, for an op with several results.
Values emit_all(Op op, std::span<const Value> inputs);
inline Values emit_all(Op op, std::initializer_list<Value> inputs) {
  return emit_all(std::move(op), std::span(inputs));
}
inline Value emit(Op op, std::initializer_list<Value> inputs) {
  return emit(inputs.begin()->graph(), std::move(op), inputs);
}

}  // namespace markstep
