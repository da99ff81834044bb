// A plan whose kernels have their code and their addresses. program.cpp builds it, and
// program_run.cpp runs it.
#pragma once

#include "backends/cpu/emit/kernel_builder.h"
#include "backends/cpu/run/kernel_times.h"
#include "backends/cpu/run/workspace.h"
#include "runtime/backend.h"
#include "support/environment.h"

namespace markstep::cpu {

// An address is an offset from one of a run's bases.
struct Location {
  size_t base;
  int64_t offset;
};

struct Binding {
  Location start;
  std::vector<std::pair<Location, int64_t>> shifts;  // A count, and the bytes that each one adds.
};

struct BoundKernel {
  Kernel run;
  std::vector<Binding> operands;
  std::vector<ValueId> writes;
  std::span<const FusedKernel> fused;           // One, or several independent ones.
  mutable std::optional<KernelCost> cost = {};  // It is computed when something first asks for it.
};

class BoundProgram final : public Program {
 public:
  // The bases are these three, then the donated blocks, the outputs and the inputs.
  enum Base : uint8_t { kArena, kScalars, kConstants, kFirstBlock };

  BoundProgram(Plan finished, Workspace& shared);

  const std::vector<Type>& output_types() const override { return types_; }
  Footprint footprint() const override;
  bool is_small() const override { return plan.is_small; }
  void run(Job& job) const override;

  static size_t block_base(size_t block) { return kFirstBlock + block; }
  size_t output_base(size_t output) const { return block_base(plan.block_offsets.size()) + output; }
  // For a root that a kernel writes.
  Location locate_written(ValueId root) const;
  // Whether the output's first bytes are those of the input that it extends.
  bool starts_with_input(size_t output) const;

  Plan plan;  // Once the kernels are bound, it has no accesses.
  Workspace& workspace;
  const bool is_timed = environment::kKernelTimes.enabled();
  std::vector<BoundKernel> kernels;
  std::vector<Element> constants;
  std::vector<Allocation> output_allocations;
  std::vector<size_t> first_writes;  // The kernel that first writes to each output's buffer.
  // For each output, the earliest recorded node that may still fail when that kernel begins.
  std::vector<int64_t> first_open_risks;
  // For each output that grows from step to step, the input that it extends, or else -1.
  std::vector<int32_t> extended_inputs;
  size_t checked_kernels = 0;  // No kernel from this one on is fallible.
  ValueId largest = kNoValue;  // An out-of-memory error names it.

 private:
  void add_kernel(std::span<const FusedKernel> fused);
  void find_risks();
  void find_extended_inputs();
  Location locate(ValueId root);
  Binding bind(ValueId value);

  std::vector<Type> types_;
};

}  // namespace markstep::cpu
