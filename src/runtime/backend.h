// What the runtime asks of a back end.
#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "graph/ops/sources.h"
#include "runtime/buffer.h"
#include "runtime/communicator.h"
#include "runtime/node_places.h"

namespace markstep {

class Program;
class TorchProfile;

// One run of a program.
struct Job {
  JobNumber number = 0;
  std::shared_ptr<const Program> program;
  std::vector<BufferPtr> inputs, outputs;
  std::vector<Element> scalars;
  // What each output's storage held before, if anything. It keeps that if the output is spoiled.
  std::vector<BufferPtr> previous;
  // Its collectives, in order. The job ends when they have.
  std::vector<std::shared_ptr<Transfer>> transfers;
  NodePlaces places;
  std::shared_ptr<const TorchProfile> torch_profile;
  uint32_t float_mode = 0;
  bool is_eager = false;  // It only chooses the metrics.
  // The first failure of this run itself, as against a spoiled input.
  FailurePtr failure;
  const std::atomic<bool>* cancelled = nullptr;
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
  virtual void run(Job& job) const = 0;
};

// All that a program depends on besides its graph.
struct CompileOptions {
  int threads = 1;
  std::string settings = {};
  bool highest_precision = false;

  bool operator==(const CompileOptions&) const = default;
};

// Each device has one. Its programs run one at a time, on the device's executor.
class Backend {
 public:
  virtual ~Backend() = default;

  // As they stand on the calling thread.
  virtual CompileOptions options() const = 0;
  virtual std::shared_ptr<const Program> compile(const Graph& graph,
                                                 const CompileOptions& options) = 0;
  // Called in a forked child, where the parent's threads are gone.
  virtual void forget_threads() = 0;
};

}  // namespace markstep
