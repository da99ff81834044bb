#pragma once

#include "backends/pjrt/hlo/builder.h"

namespace markstep::pjrt {

// The selection of a `Gather` or a `Scatter`, in StableHLO's terms. The axes that the table has in
// full, and along which no index changes, form a window. Each position along the other axes has a
// vector of start indices.
class WindowedSelection {
 public:
  WindowedSelection(const Dims& table, const Dims& axes, const Hlos& indices);

  Hlo gather(const Hlo& table) const;
  // `merge` takes an element of the table and an update.
  Hlo scatter(const Hlo& table, const Hlo& updates, const Body& merge) const;

  bool differs_between_positions(const Hlo& updates) const {
    return product(reordered(updates.shape, collapsed_)) > 1;
  }
  // StableHLO does not say which of several updates of one element is the last. This finds the
  // last position that selects each window, and makes the others select nothing.
  void drop_overwritten_positions();

 private:
  Hlo at_positions(const Hlo& x) const;
  Hlo start_vectors() const;

  Dims table_, shape_, positions_;
  Dims indexed_, window_, collapsed_;  // Lists of axes.
  Hlos starts_;                        // One for each indexed axis.
  Hlo is_valid_;
};

// The merge of a scatter that overwrites.
inline Hlos keep_update(const Hlos& pair) { return {pair[1]}; }

}  // namespace markstep::pjrt
