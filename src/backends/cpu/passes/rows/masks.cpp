#include "backends/cpu/passes/rows/masks.h"

#include <numeric>

#include "backends/cpu/passes/iteration.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/reductions.h"
#include "ir/ops/sources.h"
#include "ir/ops/views.h"

namespace markstep::cpu {
namespace {

// Each layer of a model adds terms, so a longer union becomes one atom.
constexpr size_t kMostTerms = 8;

enum Question : uint8_t { kEither, kAny, kMoved };

bool is_plain(Mask mask) { return mask == Mask::kNone || mask == Mask::kAll; }
int64_t number(Mask mask) { return static_cast<int64_t>(mask); }
bool lists(const Dims& axes, int64_t axis) { return std::ranges::count(axes, axis) != 0; }

}  // namespace

int64_t Masks::Term::stride_at(int64_t unit) const {
  for (const Digit& digit : digits) {
    if (unit >= digit.unit && unit < digit.unit * digit.size)
      return digit.stride * (unit / digit.unit);
  }
  return 0;
}

template <class Compute>
Mask Masks::remembered(Dims key, std::initializer_list<const Dims*> more, Compute compute) {
  std::vector<int64_t> whole(key.begin(), key.end());
  for (const Dims* each : more) {
    whole.push_back(each->rank());
    whole.insert(whole.end(), each->begin(), each->end());
  }
  const auto [entry, is_new] = answers_.try_emplace(std::move(whole));
  if (is_new) entry->second = compute();
  return entry->second;
}

Mask Masks::of(Terms terms) {
  if (terms.empty()) return Mask::kNone;
  std::ranges::sort(terms);
  terms.erase(std::ranges::unique(terms).begin(), terms.end());
  const auto [entry, is_new] =
      numbers_.try_emplace(std::move(terms), static_cast<Mask>(terms_.size()));
  if (is_new) terms_.push_back(&entry->first);
  return entry->second;
}

// Equal placements must compare equal, so neighbouring digits are joined where they can be.
Masks::Term Masks::merged(Term term) {
  std::ranges::sort(term.digits);
  std::vector<Digit> digits;
  for (const Digit& digit : term.digits) {
    Digit* inner = digits.empty() ? nullptr : &digits.back();
    if (inner != nullptr && digit.unit == inner->unit * inner->size &&
        digit.stride == inner->stride * inner->size) {
      inner->size *= digit.size;
    } else if (digit.size != 1) {
      digits.push_back(digit);
    }
  }
  return {term.atom, std::move(digits)};
}

Mask Masks::computed(int64_t numel, std::function<Value()> compute, Mask input) {
  if (numel == 0) return Mask::kAll;
  atoms_.push_back({std::move(compute), {input, Mask::kAll}});
  return of({merged({static_cast<uint32_t>(atoms_.size() - 1), {{1, numel, 1}}})});
}

std::optional<Masks::Grid> Masks::grid_of(const Dims& shape, Mask a, Mask b) const {
  if (product(shape) == 0) return std::nullopt;
  const Dims units = row_major_strides(shape);
  Cuts cuts;
  bool fits = true;
  for (int64_t axis = 0; axis < shape.rank(); ++axis) fits &= cuts.add(units[axis] * shape[axis]);
  for (const Mask mask : {a, b}) {
    for (const Term& term : terms(mask)) {
      for (const Digit& digit : term.digits)
        fits = fits && cuts.add(digit.unit) && cuts.add(digit.unit * digit.size);
    }
  }
  if (!fits) return std::nullopt;
  Grid grid;
  const Dims& edges = cuts.list();
  for (int64_t at = edges.rank() - 2, axis = 0; at >= 0; --at) {
    const int64_t unit = edges[at];
    while (shape[axis] == 1 || unit < units[axis]) ++axis;
    const auto varies = [&](const Term& term) { return term.stride_at(unit) != 0; };
    grid.push_back(
        {axis, unit, edges[at + 1] / unit,
         std::ranges::any_of(terms(a), varies) || std::ranges::any_of(terms(b), varies)});
  }
  return grid;
}

Mask Masks::either(Mask a, Mask b, const Dims& shape) {
  if (a == b || a == Mask::kAll || b == Mask::kNone) return a;
  if (is_plain(a) || is_plain(b)) return b;
  return remembered({kEither, number(a), number(b)}, {}, [&] {
    Terms all = terms(a);
    all.insert(all.end(), terms(b).begin(), terms(b).end());
    const Mask whole = of(std::move(all));
    if (terms(whole).size() <= kMostTerms) return whole;
    const auto grid = grid_of({product(shape)}, whole);
    return grid ? combine(whole, Mask::kAll, *grid, {}) : Mask::kAll;
  });
}

Mask Masks::any(Mask a, Mask b, const Dims& shape, const Dims& axes, int64_t most) {
  if (a == Mask::kNone || b == Mask::kNone) return Mask::kNone;
  const auto is_within = [&](Mask inner, Mask outer) {
    return outer == Mask::kAll ||
           (inner != Mask::kAll && std::ranges::includes(terms(outer), terms(inner)));
  };
  if (is_within(b, a)) a = b;
  if (is_within(a, b)) b = Mask::kAll;
  if (a == Mask::kAll || (b == Mask::kAll && axes.empty())) return a;
  return remembered({kAny, number(a), number(b)}, {&shape, &axes}, [&] {
    const auto grid = b == Mask::kAll ? std::nullopt : grid_of(shape, a, b);
    int64_t visited = 1;
    for (const Part& part : grid.value_or(Grid{})) visited *= part.varies ? part.size : 1;
    return grid && visited <= most ? combine(a, b, *grid, axes) : project(a, shape, axes);
  });
}

// The terms that do not vary along the axes stay as they are.
Mask Masks::project(Mask mask, const Dims& shape, const Dims& axes) {
  const auto grid = grid_of(shape, mask);
  if (!grid) return Mask::kAll;
  Terms kept, reduced;
  for (const Term& term : terms(mask)) {
    bool varies_along = false, varies_across = false;
    for (const Part& part : *grid)
      (lists(axes, part.axis) ? varies_along : varies_across) |= term.stride_at(part.unit) != 0;
    if (varies_along && !varies_across) return Mask::kAll;
    (varies_along ? reduced : kept).push_back(term);
  }
  if (reduced.empty()) return mask;
  const Mask rest = of(std::move(reduced));
  return either(of(std::move(kept)),
                combine(rest, Mask::kAll, grid_of(shape, rest).value_or(*grid), axes), shape);
}

Mask Masks::combine(Mask a, Mask b, const Grid& grid, const Dims& axes) {
  Term term{static_cast<uint32_t>(atoms_.size()), {}};
  Dims summed;
  int64_t numel = 1;
  for (int64_t at = std::ssize(grid) - 1; at >= 0; --at) {
    const Part& part = grid[at];
    if (!part.varies) continue;
    if (lists(axes, part.axis)) {
      summed.insert(summed.begin(), at);
    } else {
      term.digits.push_back({part.unit, part.size, numel});
      numel *= part.size;
    }
  }
  if (numel == 1) return Mask::kAll;
  const auto compute = [=, this] {
    Value flags = on_grid(a, grid);
    if (b != Mask::kAll) flags = markstep::both(flags, on_grid(b, grid));
    // A float32 sum fuses with the loop that computes the flags.
    return summed.empty() ? flags : sum(cast(flags, DType::kF32), summed) > 0;
  };
  atoms_.push_back({compute, {a, b}});
  return of({merged(std::move(term))});
}

Mask Masks::moved(Mask mask, const Dims& from, const Dims& to, const Dims& to_axes) {
  if (is_plain(mask)) return mask;
  return remembered({kMoved, number(mask)}, {&from, &to, &to_axes}, [&] {
    const auto grid = grid_of(from, mask);
    if (!grid || product(to) == 0) return Mask::kAll;
    const Dims from_units = row_major_strides(from), to_units = row_major_strides(to);
    Terms all;
    for (const Term& term : terms(mask)) {
      Term placed{term.atom, {}};
      for (const Part& part : *grid) {
        const int64_t stride = term.stride_at(part.unit), axis = to_axes[part.axis];
        if (stride == 0) continue;
        if (axis < 0 || to[axis] != from[part.axis]) return Mask::kAll;
        placed.digits.push_back(
            {part.unit / from_units[part.axis] * to_units[axis], part.size, stride});
      }
      all.push_back(merged(std::move(placed)));
    }
    return of(std::move(all));
  });
}

Mask Masks::expanded(Mask mask, const Dims& from, const Dims& to) {
  if (is_plain(mask) || from == to) return mask;
  Dims to_axes(from.size());
  std::iota(to_axes.begin(), to_axes.end(), to.rank() - from.rank());
  return moved(mask, from, to, to_axes);
}

Mask Masks::collapsed(Mask mask, const Dims& from, const Dims& to) {
  if (is_plain(mask) || from == to) return mask;
  Dims to_axes(from.size()), lost;
  std::iota(to_axes.begin(), to_axes.end(), to.rank() - from.rank());
  for (int64_t axis = 0; axis < from.rank(); ++axis) {
    if (to_axes[axis] < 0 || to[to_axes[axis]] != from[axis]) lost.push_back(axis);
  }
  return moved(any(mask, from, lost), from, to, to_axes);
}

Dims Masks::extent(Mask mask, const Dims& shape) const {
  const auto grid = grid_of(shape, mask);
  if (!grid) return shape;
  Dims sizes(shape.size(), 1);
  for (const Part& part : *grid) {
    if (part.varies) sizes[part.axis] = shape[part.axis];
  }
  return sizes;
}

// An atom comes after those that it needs, so two loops replace a recursion as deep as the model.
void Masks::prepare(std::span<const Mask> masks) {
  std::vector<bool> is_needed(atoms_.size());
  const auto need = [&](Mask mask) {
    for (const Term& term : terms(mask)) is_needed[term.atom] = true;
  };
  std::ranges::for_each(masks, need);
  for (size_t atom = atoms_.size(); atom-- > 0;) {
    if (is_needed[atom]) std::ranges::for_each(atoms_[atom].inputs, need);
  }
  for (size_t atom = 0; atom < atoms_.size(); ++atom) {
    if (is_needed[atom] && !atoms_[atom].value) atoms_[atom].value = atoms_[atom].compute();
  }
}

// Its shape has a size for each part, which is 1 where it does not vary.
Value Masks::on_grid(Mask mask, const Grid& grid) {
  Value all;
  for (const Term& term : terms(mask)) {
    Dims sizes, strides;
    for (const Part& part : grid) {
      strides.push_back(term.stride_at(part.unit));
      sizes.push_back(strides.back() == 0 ? 1 : part.size);
    }
    const Dims order = memory_order(sizes, strides);
    const Value flags =
        permute(reshape(atoms_[term.atom].value, reordered(sizes, order)), inverse_order(order));
    all = all ? markstep::either(all, flags) : flags;
  }
  return all;
}

Value Masks::build(Mask mask, const Dims& shape) {
  const Dims sizes = extent(mask, shape);
  const auto grid = grid_of(shape, mask);
  if (is_plain(mask) || !grid)
    return broadcast(constant(built_, DType::kBool, mask == Mask::kNone ? 0 : 1), sizes);
  Dims whole_axes;
  for (const Part& part : *grid) whole_axes.push_back(sizes[part.axis] == 1 ? 1 : part.size);
  return reshape(broadcast(on_grid(mask, *grid), whole_axes), sizes);
}

}  // namespace markstep::cpu
