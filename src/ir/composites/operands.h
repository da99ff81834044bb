// The inputs of a composite, some of which may be left out.
#pragma once

#include "ir/ops/elementwise.h"

namespace markstep {

// Drops the values that are absent.
inline Values present(std::initializer_list<Value> values) {
  Values all;
  for (const Value value : values) {
    if (value) all.push_back(value);
  }
  return all;
}

// Hands a decomposition its inputs in order, in the dtype that eager computes the first of them in.
// `legalise` rounds the decomposition's results back to the dtypes of the node.
class OpmathInputs {
 public:
  explicit OpmathInputs(const Values& inputs)
      : inputs_(inputs), dtype_(opmath_dtype(inputs[0].dtype())) {}

  Value next(bool is_present = true) {
    return is_present ? cast(inputs_[next_++], dtype_) : Value{};
  }

 private:
  const Values& inputs_;
  DType dtype_;
  size_t next_ = 0;
};

}  // namespace markstep
