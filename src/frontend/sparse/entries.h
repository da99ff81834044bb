// The arithmetic of sparse tensors, as lowerings on the dense tensors that hold their entries.
//
// `indices` is i64 [sparse axes, entries], and `values` is [entries, dense axes...]. An entry whose
// indices are -1 is padding, and is skipped.
#pragma once

#include "frontend/lowering/call.h"

namespace markstep::frontend::sparse {

// Adds the scaled entries into `dense`, in order.
Outcome add_entries(Call& call, const Tensor& dense, const Indices& indices, const Tensor& values,
                    const Number& scale);

// The values of `dense` at these indices.
Outcome select_entries(Call& call, const Tensor& dense, const Indices& indices);

// Sorts the entries, and adds up those with equal indices. Gives their indices and values, padded
// to as many entries as before, and how many are not padding.
Outcome merge_entries(Call& call, const Indices& indices, const Tensor& values, const Dims& shape);

// Given the first entry of each run, the run that each of `count` entries is in.
Outcome runs_of_entries(Call& call, const Tensor& starts, int64_t count);

// The matrix with these entries, times a dense one. It raises for an index that is out of range.
Outcome multiply_entries(Call& call, const Tensor& rows, const Tensor& columns,
                         const Tensor& values, const Tensor& dense, int64_t height);

}  // namespace markstep::frontend::sparse
