// One run of a program: it takes the memory, runs the kernels, and keeps old values after a
// failure.
#include <algorithm>

#include "backends/cpu/run/bound_program.h"
#include "backends/cpu/run/kernel_events.h"
#include "backends/cpu/run/task_times.h"
#include "ir/print.h"
#include "runtime/collective_nodes.h"
#include "runtime/failure_tracker.h"
#include "runtime/waiting.h"
#include "support/events.h"
#include "support/metrics.h"

namespace markstep::cpu {
namespace {

void drop_outputs(Job& job) {
  for (const BufferPtr& output : job.outputs) output->memory = output->arena = nullptr;
}

class ProgramRun {
 public:
  // Takes all the memory that the kernels write to.
  ProgramRun(const BoundProgram& program, Job& job)
      : program_(program),
        plan_(program.plan),
        job_(job),
        workers_(program.workspace.workers(plan_.target.threads)),
        failures_(plan_.graph, job) {
    const AllocationBatch batch;
    arena_ = plan_.has_outputs_in_arena ? program.workspace.take_lasting_arena(plan_.arena_bytes)
                                        : program.workspace.take_arena(plan_.arena_bytes);
    bases_ = {arena_.get(), reinterpret_cast<std::byte*>(job.scalars.data()),
              reinterpret_cast<std::byte*>(const_cast<Element*>(program.constants.data()))};
    const bool may_overwrite = failures_.is_sound() && reserve_scratch_memory(workers_.count());
    take_blocks(may_overwrite);
    take_outputs(may_overwrite);
    batch.require_room();
    for (const BufferPtr& input : job.inputs) {
      // A kernel may fuse a poisoned value with sound ones, so it still needs something to read.
      bases_.push_back(input->failure ? temporary(input->type.bytes()) : input->memory.get());
    }
    // A first step's page faults would pass for the work of its tasks.
    if (times_tasks_) std::fill_n(arena_.get(), plan_.arena_bytes, std::byte{0});
  }

  void run_kernels() {
    size_t index = 0;
    try {
      for (; index < program_.kernels.size(); ++index) {
        failures_.require_not_cancelled();
        if (index == program_.checked_kernels) failures_.end_checks();
        attempt(index);
        if (!failures_.is_sound()) reclaim_awaited(program_.kernels[index].fused[0]);
      }
    } catch (...) {
      reclaim_all();
      workers_.rest();
      if (failures_.is_sound()) stop_overwriting(index);
      drop_outputs(job_);
      throw;
    }
    reclaim_all();
    workers_.rest();
    failures_.poison_outputs();
    // After a failure, recovery may replace an output's memory, whose capacity would then be wrong.
    if (!failures_.is_sound()) return;
    for (const auto& [output, bytes] : capacities_) job_.outputs[output]->capacity = bytes;
  }

 private:
  std::byte* temporary(int64_t bytes) { return temporaries_.emplace_back(allocate(bytes)).get(); }

  void take_blocks(bool may_overwrite) {
    static Counter& reused = counter("DonatedBlockBytes");
    for (size_t index = 0; index < plan_.block_offsets.size(); ++index) {
      const DonatedBlock& block = plan_.reuse.donated_blocks[index];
      const auto is_unshared = [&](DonatedBlock::Input input) {
        return job_.inputs[input.index]->is_unshared();
      };
      is_block_donated_.push_back(may_overwrite && std::ranges::all_of(block.inputs, is_unshared));
      if (!is_block_donated_.back()) {
        bases_.push_back(temporary(block.bytes));
        continue;
      }
      const auto [input, offset] = block.inputs[0];
      bases_.push_back(job_.inputs[input]->memory.get() - offset);
      reused.add(block.bytes);
    }
  }

  void take_outputs(bool may_overwrite) {
    static Counter& donations = counter("DonatedBuffers");
    int64_t donated = 0;
    for (size_t index = 0; index < job_.outputs.size(); ++index) {
      Buffer& output = *job_.outputs[index];
      const Allocation allocation = program_.output_allocations[index];
      if (allocation.kind == Allocation::Kind::kArena) {
        output.memory = Memory(arena_, arena_.get() + allocation.at);
        output.arena = arena_;
        output.arena_bytes = plan_.arena_bytes;
      } else if (may_overwrite && plan_.donated[index] &&
                 failures_.may_overwrite(index, program_.first_open_risks[index])) {
        output.memory = job_.previous[index]->memory;
        ++donated;
      } else if (may_overwrite && program_.extended_inputs[index] >= 0) {
        output.memory = extended_memory(index);
      } else {
        output.memory = allocate(output.type.bytes());
      }
      bases_.push_back(output.memory.get());
    }
    donations.add(donated);
  }

  // The input's own memory while that has room. The concatenation then leaves its elements as they
  // are, so they are still there after a failure.
  Memory extended_memory(size_t output) {
    static Counter& extensions = counter("ExtendedBuffers");
    const Buffer& old = *job_.inputs[program_.extended_inputs[output]];
    const int64_t bytes = job_.outputs[output]->type.bytes();
    if (old.capacity >= bytes && old.is_unshared() && program_.starts_with_input(output)) {
      extensions.add();
      capacities_.emplace_back(output, old.capacity);
      return old.memory;
    }
    constexpr int64_t kMostSpareBytes = int64_t{16} << 20;
    capacities_.emplace_back(output, bytes + std::min(bytes / 4, kMostSpareBytes));
    return allocate(capacities_.back().second);
  }

  void attempt(size_t index) {
    const BoundKernel& kernel = program_.kernels[index];
    try {
      if (!failures_.is_sound()) {
        if (!failures_.should_run(kernel.fused[0].earliest_node(), kernel.writes)) return;
        for (const ValueId value : kernel.writes) replace_spared_memory(value);
      }
      if (failures_.is_sound()) lend_place(kernel.fused[0]);
      run_kernel(kernel);
    } catch (...) {
      const auto failure = std::make_shared<Failure>(std::current_exception());
      if (failures_.is_sound()) stop_overwriting(index);
      failures_.fail(kernel.writes, failure);
    }
  }

  void lend_place(const FusedKernel& start) {
    if (!start.core || !start.reserves) return;
    Transfer& transfer = transfer_of(plan_.graph, *start.core, job_.scalars);
    const Location place = program_.locate_written(*start.reserves);
    borrowers_.emplace_back(plan_.graph.inputs(*start.core)[1], &transfer);
    transfer.lend(bases_[place.base] + place.offset);
  }

  // A wait that has failed or was skipped may leave data on its way to memory that is reused next.
  void reclaim_awaited(const FusedKernel& wait) {
    if (!wait.core || !wait.is(plan_.graph, kWaits) ||
        !failures_.cause(plan_.graph.result(*wait.core)))
      return;
    for (const auto& [channel, transfer] : borrowers_) {
      if (std::ranges::count(plan_.graph.inputs(*wait.core), channel) != 0) transfer->reclaim();
    }
  }

  void reclaim_all() {
    for (const auto& [channel, transfer] : borrowers_) transfer->reclaim();
  }

  // Notes the inputs that the kernels up to this one have overwritten, and spares the rest.
  void stop_overwriting(size_t last_kernel) {
    for (size_t index = 0; index < job_.outputs.size(); ++index) {
      Buffer& output = *job_.outputs[index];
      const BufferPtr& old = job_.previous[index];
      if (!old || old->memory != output.memory || output.type.bytes() == 0) continue;
      if (program_.first_writes[index] <= last_kernel) {
        job_.overwritten.push_back(index);
      } else {
        output.memory = nullptr;
      }
    }
    if (last_kernel < program_.checked_kernels) return;
    // The donated blocks already hold temporaries, so recovery must not read their inputs.
    for (size_t index = 0; index < is_block_donated_.size(); ++index) {
      if (!is_block_donated_[index]) continue;
      is_block_donated_[index] = false;
      for (const DonatedBlock::Input input : plan_.reuse.donated_blocks[index].inputs)
        job_.lost_inputs.push_back(input.index);
    }
  }

  // After a failure, a value that would have overwritten a spared input gets new memory.
  void replace_spared_memory(ValueId value) {
    const Allocation allocation = plan_.allocations[value];
    const size_t base = program_.locate_written(value).base;
    if (allocation.kind == Allocation::Kind::kOutput) {
      Buffer& output = *job_.outputs[allocation.at];
      if (!output.memory) bases_[base] = (output.memory = allocate(output.type.bytes())).get();
    } else if (allocation.at < 0) {
      const size_t block = base - BoundProgram::kFirstBlock;
      if (is_block_donated_[block])
        bases_[base] = temporary(plan_.reuse.donated_blocks[block].bytes);
      is_block_donated_[block] = false;
    }
  }

  // Of two cores, a script that is recording needs one. With more, sharing a core costs little.
  // The tasks are the same either way, and so are the results.
  bool leaves_a_core_free() const {
    return job_.overlaps_recording && workers_.count() == 2 && !is_script_waiting();
  }

  void run_kernel(const BoundKernel& kernel) {
    const auto address = [&](Location location) { return bases_[location.base] + location.offset; };
    addresses_.clear();
    for (const Binding& binding : kernel.operands) {
      std::byte* start = address(binding.start);
      for (const auto& [count, bytes] : binding.shifts)
        start += *as<int64_t>(address(count)) * bytes;
      addresses_.push_back(start);
    }
    const auto run = [&] {
      if (!leaves_a_core_free()) return kernel.run(addresses_.data(), workers_);
      workers_.rest();
      ThreadPool alone(workers_.count(), workers_.scratch());
      kernel.run(addresses_.data(), alone);
    };
    if (!program_.is_timed && !times_tasks_ && !is_capturing() && !job_.torch_profile) return run();
    if (!kernel.cost) kernel.cost = cost_of(plan_, kernel.fused);
    if (times_tasks_) {
      return time_tasks(kernel.cost->name, workers_,
                        [&](ThreadPool& timed) { kernel.run(addresses_.data(), timed); });
    }
    std::optional<KernelTimer> timer;
    if (program_.is_timed) timer.emplace(*kernel.cost);
    const int64_t held = memory_use().used - plan_.arena_bytes;
    run_observed(plan_, kernel.fused, *kernel.cost, job_, held, run);
  }

  const BoundProgram& program_;
  const Plan& plan_;
  Job& job_;
  ThreadPool& workers_;
  const bool times_tasks_ = is_timing_tasks();
  FailureTracker failures_;
  std::vector<std::byte*> bases_, addresses_;
  Memory arena_;
  std::vector<Memory> temporaries_;
  std::vector<std::pair<ValueId, Transfer*>> borrowers_;  // By their channels.
  std::vector<std::pair<size_t, int64_t>> capacities_;    // Of the outputs that have room to grow.
  std::vector<bool> is_block_donated_;  // Whether each block's base is still its inputs' memory.
};

}  // namespace

void BoundProgram::run(Job& job) const {
  std::optional<ProgramRun> run;
  // Untouched blocks must not stay in the cache, where they would pass for memory that we have.
  const auto give_all_back = [&] {
    drop_outputs(job);
    workspace.end_threads();
    release_cached_memory();
  };
  try {
    try {
      run.emplace(*this, job);
    } catch (const std::exception&) {
      give_all_back();  // The allocator cannot reach the threads' scratch memory by itself.
      run.emplace(*this, job);
    }
  } catch (...) {
    give_all_back();
    if (largest == kNoValue) throw;
    rethrow_with(text("for a step whose largest value is {}",
                      print_node(plan.graph, plan.graph.producer(largest))));
  }
  run->run_kernels();
}

}  // namespace markstep::cpu
