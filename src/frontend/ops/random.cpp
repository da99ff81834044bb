#include "ir/ops/random.h"

#include "frontend/lowering/lowering.h"
#include "ir/ops/elementwise.h"

namespace markstep::frontend {
namespace {

Outcome bernoulli_(Call& call, const Tensor& self, double chance, Randomness randomness) {
  if (!is_castable(self.dtype()) || !self.is_writable() || !(chance >= 0 && chance <= 1))
    return kDecline;
  const Value drawn = emit(Bernoulli{self.shape()}, {call.key(randomness), call.scalar(chance)});
  return give(self.write(cast(drawn, self.dtype())));
}

}  // namespace

const Family kRandomFamily([](Lowerings& ops) { ops.add("bernoulli_.float", bernoulli_); });

}  // namespace markstep::frontend
