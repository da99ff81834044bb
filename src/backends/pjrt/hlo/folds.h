// StableHLO that combines many elements: reductions, windows, products, branches and loops.
#pragma once

#include "backends/pjrt/hlo/builder.h"
#include "support/window.h"

namespace markstep::pjrt {

// These keep the reduced axes, with size 1. `combine` names a binary op.
Hlo reduce(const Hlo& x, const Dims& axes, std::string_view combine, double identity);
inline Hlo sum(const Hlo& x, const Dims& axes) { return reduce(x, axes, "add", 0); }
Hlo largest(const Hlo& x, const Dims& axes);

// Folds the windows over the last two axes of images, into images of `shape`. The padding holds
// `identities`. `combine` takes one value of each image, then another of each.
Hlos reduce_windows(const Hlos& images, const Hlos& identities, const Window& rows,
                    const Window& columns, const Dims& shape, const Body& combine);

// Sums products over pairs of axes. The first `batch_rank` axes go together; the result has those,
// then the rest of `a`, then the rest of `b`.
Hlo contract(const Hlo& a, const Dims& a_axes, const Hlo& b, const Dims& b_axes,
             int64_t batch_rank = 0);

// Runs only one of the two, by a scalar predicate.
Hlo branch(const Hlo& condition, const std::function<Hlo()>& if_true,
           const std::function<Hlo()>& if_false);

// Calls `step` with the turn, an i64 scalar, and the state, which it returns anew.
Hlos repeat(int64_t count, const Hlos& state,
            const std::function<Hlos(const Hlo& turn, const Hlos& state)>& step);

}  // namespace markstep::pjrt
