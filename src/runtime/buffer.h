#pragma once

#include <atomic>
#include <exception>
#include <limits>
#include <memory>

#include "ir/access.h"
#include "ir/type.h"
#include "support/memory.h"

namespace markstep {

// Jobs are numbered from 1, in the order of their submission to one device.
using JobNumber = uint64_t;

struct Failure {
  explicit Failure(std::exception_ptr error) : error(std::move(error)) {}

  std::exception_ptr error;
  bool is_reported = false;  // Whether a job has handed it on to be raised. For the executor alone.
  // Jobs from this one on were submitted by a program that knew of the failure.
  std::atomic<JobNumber> known_from = std::numeric_limits<JobNumber>::max();
};

using FailurePtr = std::shared_ptr<Failure>;

// A value in an accelerator's memory.
class DeviceMemory {
 public:
  virtual ~DeviceMemory() = default;
  // Its bytes, in row-major order.
  virtual Memory download() const = 0;
};

// A value in memory, or one that a job is yet to put there. It never changes once it is ready.
struct Buffer {
  explicit Buffer(Type type, Memory memory = {})
      : type(std::move(type)), memory(std::move(memory)) {}

  const Type type;
  JobNumber job = 0;
  // Once that job has ended, one of these is set.
  Memory memory;
  std::shared_ptr<DeviceMemory> resident;  // It may also be a copy of `memory`.
  FailurePtr failure;
  // The same bytes in another layout, where there was no memory to convert them.
  std::shared_ptr<const Buffer> unconverted;
  // It is the first value of its storage, and eager would have raised before making it.
  bool is_from_failed_step = false;

  // Its place among the inputs of the pending graph, if `trace` is that graph's number.
  uint64_t trace = 0;
  ValueId input = kNoValue;
};

using BufferPtr = std::shared_ptr<Buffer>;

}  // namespace markstep
