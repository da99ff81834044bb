// Subsets of a value's elements, as a set of indices along each axis.
#pragma once

#include <vector>

#include "ir/type.h"

namespace markstep::cpu::spectra {

struct Run {
  int64_t first, last;

  bool operator==(const Run&) const = default;
};

// Runs of indices that rise and do not touch.
struct IndexSet {
  std::vector<Run> runs = {};

  int64_t count() const { return count_below(INT64_MAX); }
  int64_t count_below(int64_t index) const;
  void add(const IndexSet& other);
  // Those of [first, first + length), counted from `first`.
  IndexSet within(int64_t first, int64_t length) const;

  bool operator==(const IndexSet&) const = default;
};

// All the elements whose indices are in these sets.
struct Box {
  std::vector<IndexSet> axes = {};

  static Box nothing(int64_t rank) { return {std::vector<IndexSet>(rank)}; }
  static Box whole(const Dims& shape);

  Dims shape() const;
  bool is_empty() const { return product(shape()) == 0; }
  // Becomes the smallest box that holds both.
  void add(const Box& other);
  // Its part within a slice, counted from the slice's starts. Those may be negative.
  Box within(const Dims& starts, const Dims& shape) const;
  Box permuted(const Dims& order) const;

  bool operator==(const Box&) const = default;
};

}  // namespace markstep::cpu::spectra
