// StableHLO that combines many elements: reductions, matrix products and loops.
#pragma once

#include "backends/pjrt/hlo/builder.h"

namespace markstep::pjrt {

// These keep the reduced axes, with size 1. `combine` names a binary op.
Hlo reduce(const Hlo& x, const Dims& axes, std::string_view combine, double identity);
inline Hlo sum(const Hlo& x, const Dims& axes) { return reduce(x, axes, "add", 0); }

// Sums products over pairs of axes. The first `batch_rank` axes go together; the result has those,
// then the rest of `a`, then the rest of `b`.
Hlo contract(const Hlo& a, const Dims& a_axes, const Hlo& b, const Dims& b_axes,
             int64_t batch_rank = 0);

// A loop of `count` iterations. `step` takes the iteration's number, as an i64 scalar, and the
// state. It returns the next state.
Hlos repeat(int64_t count, const Hlos& state,
            const std::function<Hlos(const Hlo& turn, const Hlos& state)>& step);

}  // namespace markstep::pjrt
