// How the CPU back end runs each op that is neither a view nor part of a fused loop.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <typeindex>
#include <unordered_map>
#include <vector>

#include "backends/cpu/instruction_set.h"
#include "backends/cpu/target.h"
#include "passes/plan.h"
#include "support/registry.h"

namespace markstep::cpu {

// A node while its layouts are being chosen.
class LayoutRequest {
 public:
  virtual ~LayoutRequest() = default;

  virtual size_t input_count() const = 0;
  virtual const Type& type(size_t input) const = 0;
  // The strides with which the input is read, if nothing more is required of it.
  virtual const Dims& strides(size_t input) const = 0;
  // Has the input copied unless it is dense in this layout.
  virtual void require(size_t input, Layout layout) = 0;
  // The same, unless the elements along its last axis are adjacent.
  virtual void require_adjacent_columns(size_t input) = 0;
  // The layout that suits a result of this shape, going by the inputs that are as large.
  virtual Layout follow_inputs(const Dims& shape) const = 0;
  virtual const Dims& result_shape(size_t result = 0) const = 0;
  // A later result takes the first's layout if it has the same shape, and is otherwise row-major,
  // unless this gives it another. One shape's layout says nothing of another's, since it forgets
  // where the axes of size 1 were.
  virtual void lay_out_result(size_t result, Layout layout) = 0;

  void require_row_major() {
    for (size_t input = 0; input < input_count(); ++input) require(input, {});
  }
  void require_channels_last(size_t input) {
    require(input, Layout::channels_last(type(input).shape));
  }
};

// A node whose layouts are settled.
struct Site {
  const Plan& plan;
  NodeId node;
  const kernels::Kernels& kernels = chosen_kernels();
  int threads = plan.target.threads;

  kernels::Partitioner partitioner() const { return partitioner_of(plan.target); }
  size_t input_count() const { return plan.graph.inputs(node).size(); }
  const Type& type(size_t input) const { return plan.graph.type(plan.graph.inputs(node)[input]); }
  const Dims& strides(size_t input) const {
    return plan.accesses[plan.graph.inputs(node)[input]].strides;
  }
  const Type& result(ValueId index = 0) const {
    return plan.graph.type(plan.graph.result(node) + index);
  }
};

// Gets the addresses of a node's inputs, then of its results.
using Kernel = std::function<void(kernels::Addresses at, ThreadPool& workers)>;

template <class T>
T* as(std::byte* address) {
  return reinterpret_cast<T*>(address);
}

inline kernels::Matrix matrix_size(const Type& x) {
  return {x.numel() / x.shape.back(), x.shape.back()};
}

// A contraction sees its result and operands as dense matrices. These are their widths, to which an
// epilogue or a prologue must fit. A width of 0 means that none can be fused there.
struct FusionWidths {
  int64_t epilogue = 0, prologue = 0, input_prologue = 0;

  int64_t before(size_t input) const {
    return input == 0 ? prologue : input == 2 ? input_prologue : 0;
  }
};

// Where a contraction's further operands are among its inputs. 0 means that it has no such operand.
// The thin product's B follows its A.
struct OptionalInputs {
  size_t image = 0, bias = 0, wanted_rows = 0, thin_a = 0;
};

struct Implementation {
  // Gives the layout of the first result.
  std::function<Layout(const Op&, LayoutRequest&)> arrange;
  // A kernel, or a contraction (a matmul or a convolution) and what can be fused with it. With
  // both, the kernel runs the nodes for which `contraction` gives null.
  std::function<Kernel(const Op&, const Site&)> kernel = {};
  std::function<std::unique_ptr<kernels::Contraction>(const Op&, const Site&)> contraction = {};
  std::function<FusionWidths(const Op&, const Site&)> fusion_widths = {};
  std::function<OptionalInputs(const Op&, const Site&)> optional_inputs = {};
  // The multiply-adds of a direct sum, for the kernel table.
  std::function<int64_t(const Op&, const Site&)> multiplications = {};
  // For each result in turn, the input whose memory it may take over.
  std::function<std::vector<int>(const Op&)> overwrites = {};
  // What `legalise` must do with a node first. Without this, the kernel takes every node as it is.
  std::function<Support(const Op&, InputTypes, const Target&)> support = {};
};

// An implementation is a struct with static functions named as the fields above. `arrange` may be
// left out if all is row-major.
class Implementations {
 public:
  template <class T, class How>
  void add() {
    Implementation& entry = table_[typeid(T)];
    entry.arrange = [](const Op& op, LayoutRequest& node) -> Layout {
      if constexpr (requires { How::arrange(*op.as<T>(), node); }) {
        return How::arrange(*op.as<T>(), node);
      }
      node.require_row_major();
      return {};
    };
    if constexpr (requires(const T& op, const Site& site) { How::contraction(op, site); }) {
      entry.contraction = [](const Op& op, const Site& site) {
        return How::contraction(*op.as<T>(), site);
      };
      entry.fusion_widths = [](const Op& op, const Site& site) {
        return How::fusion_widths(*op.as<T>(), site);
      };
      entry.optional_inputs = [](const Op& op, const Site& site) {
        return How::optional_inputs(*op.as<T>(), site);
      };
    }
    if constexpr (requires(const T& op, const Site& site) { How::kernel(op, site); }) {
      entry.kernel = [](const Op& op, const Site& site) { return How::kernel(*op.as<T>(), site); };
    }
    if constexpr (requires(const T& op, const Site& site) { How::multiplications(op, site); }) {
      entry.multiplications = [](const Op& op, const Site& site) {
        return How::multiplications(*op.as<T>(), site);
      };
    }
    if constexpr (requires(const T& op, InputTypes in) { How::support(op, in, Target{}); }) {
      entry.support = [](const Op& op, InputTypes in, const Target& target) {
        return How::support(*op.as<T>(), in, target);
      };
    }
    if constexpr (requires(const T& op) { How::overwrites(op); }) {
      entry.overwrites = [](const Op& op) { return How::overwrites(*op.as<T>()); };
    }
  }

  // Null if the op has none.
  static const Implementation* find(const Op& op);
  static const Implementation& of(const Op& op);

 private:
  std::unordered_map<std::type_index, Implementation> table_;
};

// Each file in `ops` defines one.
using Family = Registration<Implementations>;

}  // namespace markstep::cpu
