// Lets several tasks share the depth of a matmul. Each sums its own part, and the parts are added
// in a fixed order, so that the result does not depend on timing.
#pragma once

#include "backends/cpu/kernels/api/partitioner.h"
#include "backends/cpu/kernels/simd.h"

namespace markstep::kernels {

class PartialSums {
 public:
  PartialSums(float* result, int64_t size, int64_t parts, Scratch& scratch)
      : result_(result),
        size_(size),
        stride_(odd_lines(size)),
        parts_(parts),
        later_(scratch.take<float>((parts - 1) * stride_)) {}

  // A part starts uninitialised. Part 0 is the result itself.
  float* part(int64_t index) const { return index == 0 ? result_ : later_ + (index - 1) * stride_; }

  void add_up(ThreadPool& workers) const {
    if (parts_ == 1 || size_ == 0) return;
    // Each task jumps from part to part, so few long ranges are quicker than many short ones.
    const Sizes ranges =
        even_edges(size_, Partitioner{workers.count()}.busy_threads(Work::elements(size_ * parts_)),
                   kLineFloats);
    workers.run(std::ssize(ranges) - 1, [&](int64_t range, Scratch& /*scratch*/) {
      const int64_t first = ranges[range], last = ranges[range + 1];
      for (int64_t index = 1; index < parts_; ++index) {
        float* sums = result_ + first;
        const float* more = part(index) + first;
        for_each_vector(last - first, [&](int64_t at, int64_t lanes) MS_INLINE {
          store(sums + at, load(sums + at, lanes) + load(more + at, lanes), lanes);
        });
      }
    });
  }

 private:
  float* result_;
  int64_t size_, stride_, parts_;
  float* later_;
};

}  // namespace markstep::kernels
