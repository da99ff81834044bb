// Each pass is tested on printed graphs: where it must act, where it must not, and switched off.
#pragma once

#include <gtest/gtest.h>

#include "builder.h"

namespace markstep::test {

struct PassCase {
  const char* name;
  const char* pass;
  void (*build)(Builder& b);
  const char* printed;
  bool is_switched_off = false;
};

inline std::ostream& operator<<(std::ostream& stream, const PassCase& each) {
  return stream << each.name;
}

// Each file with a table of cases instantiates it.
using Passes = testing::TestWithParam<PassCase>;

inline std::string name_of_case(const testing::TestParamInfo<PassCase>& row) {
  return text("{}_{}", row.param.pass, row.param.name);
}

inline void momentum_update(Builder& b) {
  const Value weight = b.input({64}), momentum = b.input({64}), grad = b.input({64});
  const Value velocity = mul_add(momentum, 0.9, grad);
  b.output(weight - velocity, 0);
  b.output(velocity, 1);
}

}  // namespace markstep::test
