// Rewrite rules. A pattern captures each op and each `any` that it names, outermost first, and the
// result is a function of those captures. It returns `kKeep` where the rule does not hold.
#pragma once

#include <functional>
#include <optional>
#include <tuple>

#include "ir/graph.h"

namespace markstep {

inline const Value kKeep;

struct Any {
  static std::optional<std::tuple<Value>> match(Value value) { return std::tuple(value); }
};
inline constexpr Any any;

template <class T, class... Inputs>
struct NodePattern {
  using Captures = decltype(std::tuple_cat(std::declval<std::tuple<const T&>>(),
                                           *Inputs::match(std::declval<Value>())...));

  static std::optional<Captures> match(Value value) {
    Graph& graph = value.graph();
    const NodeId node = graph.producer(value.id());
    const T* op = graph.op(node).as<T>();
    if (op == nullptr || graph.result(node) != value.id()) return std::nullopt;
    return [&]<size_t... kIndex>(std::index_sequence<kIndex...>) -> std::optional<Captures> {
      const std::tuple found{Inputs::match(Value(graph, graph.inputs(node)[kIndex]))...};
      if (!(std::get<kIndex>(found) && ...)) return std::nullopt;
      return std::tuple_cat(std::tuple<const T&>(*op), *std::get<kIndex>(found)...);
    }(std::index_sequence_for<Inputs...>());
  }
};

template <class T, class... Inputs>
constexpr NodePattern<T, Inputs...> node(Inputs... /*patterns*/) {
  return {};
}

struct Rule {
  template <class Pattern, class Result>
  Rule(std::string_view name, Pattern /*pattern*/, Result result)
      : name(name), apply([result](Value value) -> Value {
          const auto captures = Pattern::match(value);
          return captures ? std::apply(result, *captures) : kKeep;
        }) {}

  std::string_view name;
  std::function<Value(Value)> apply;
};

// Applies rules to each value until none holds, then drops what is dead.
Graph apply_rules(const Graph& graph, std::span<const Rule> rules);

}  // namespace markstep
