// What the runtime asks of a back end.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "ir/ops/sources.h"
#include "runtime/buffer.h"
#include "runtime/communicator.h"
#include "runtime/history.h"
#include "runtime/node_places.h"

namespace markstep {

class Program;
class TorchProfile;

// All that a program depends on besides its graph.
struct CompileOptions {
  int threads = 1;
  std::string skipped_passes = {};
  bool highest_precision = false;
  std::string settings = {};  // Anything else that one back end reads.

  bool operator==(const CompileOptions&) const = default;
};

// A recorded graph and its program, which is null if the graph could not be compiled.
struct CompiledGraph {
  Graph graph;
  CompileOptions options;
  std::shared_ptr<const Program> program = {};
};

// One run of a program. Its nodes are numbered as they were recorded.
struct Job {
  JobNumber number = 0;
  std::shared_ptr<const CompiledGraph> compiled;
  std::vector<BufferPtr> inputs, outputs;
  std::vector<Element> scalars;
  // What each output's storage held before, if anything.
  std::vector<BufferPtr> previous;
  History history;
  // Its collectives, in order. The job ends when they have.
  std::vector<std::shared_ptr<Transfer>> transfers;
  NodePlaces places;
  std::shared_ptr<const TorchProfile> torch_profile;
  uint32_t float_mode = 0;
  bool is_eager = false;  // It only chooses the metrics.
  const std::atomic<bool>* cancelled = nullptr;
  // If it is set, the program calls it as soon as every fallible node has run without failure.
  std::function<void()> on_checks_passed;

  // The failure at which eager would have stopped, as against a spoiled input, and its node.
  FailurePtr failure;
  int64_t failed_node = kNoFailure;
  // After a failure, the outputs whose previous values the program had already overwritten.
  std::vector<size_t> overwritten;

  void fail(int64_t node, FailurePtr cause) {
    if (node >= failed_node) return;
    failed_node = node;
    failure = std::move(cause);
  }
  // Whether nothing has failed so far, and no input is spoiled. Only then may a program overwrite.
  bool is_sound() const {
    return !failure &&
           std::ranges::none_of(inputs, [](const BufferPtr& input) { return !!input->failure; });
  }
};

class Program {
 public:
  virtual ~Program() = default;

  // With the layouts that the back end chose.
  virtual const std::vector<Type>& output_types() const = 0;

  struct Footprint {
    int64_t reused_bytes = 0, temporary_bytes = 0, own_bytes = 0;
  };
  virtual Footprint footprint() const = 0;

  // Gives each output its memory, or the failure that spoiled it. An exception spoils them all.
  // An output may overwrite its previous value only after all fallible nodes that were recorded
  // before its last write. No collective starts that was recorded after a failed node.
  virtual void run(Job& job) const = 0;
};

// Each device has one. Its programs run one at a time, on the device's executor.
class Backend {
 public:
  virtual ~Backend() = default;

  // As they stand on the calling thread.
  virtual CompileOptions options() const = 0;
  virtual std::shared_ptr<const Program> compile(const Graph& graph,
                                                 const CompileOptions& options) = 0;
  // Frees the working memory that it keeps from step to step. No program is running.
  virtual void release_memory() {}
  // Called in a forked child, where the parent's threads are gone.
  virtual void forget_threads() = 0;
};

}  // namespace markstep
