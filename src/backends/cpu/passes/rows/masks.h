// Sets of a value's elements that are known only at run time, such as "the rows of real tokens".
//
// A mask is a union of *terms*. A term places a small boolean tensor, its *atom*, on the value:
// some *digits* of an element's row-major index give an index into the atom. A reshape thus changes
// no mask. Where an answer cannot be exact, it has more elements than it should, and never fewer.
//
// Nothing is added to the graph until `prepare` is asked for a mask.
#pragma once

#include <functional>
#include <map>
#include <optional>

#include "ir/graph.h"

namespace markstep::cpu {

// All others are numbers that a `Masks` gives out.
enum class Mask : uint32_t { kNone, kAll };  // NOLINT(performance-enum-size)

class Masks {
 public:
  explicit Masks(Graph& built) : built_(built) {}

  Graph& graph() const { return built_; }

  // The true elements of a boolean tensor of this many. `compute` may `build` the input.
  Mask computed(int64_t numel, std::function<Value()> compute, Mask input = Mask::kAll);

  Mask either(Mask a, Mask b, const Dims& shape);
  Mask both(Mask a, Mask b, const Dims& shape) { return any(a, b, shape, {}, product(shape)); }
  // Has an element if both have some element that differs from it only along `axes`. It ignores `b`
  // if finding that would visit more than `most` elements.
  Mask any(Mask a, Mask b, const Dims& shape, const Dims& axes, int64_t most);
  Mask any(Mask a, const Dims& shape, const Dims& axes) {
    return any(a, Mask::kAll, shape, axes, product(shape));
  }

  // The same mask on a value whose axis `to_axes[i]` is this one's axis i. It must not vary along
  // an axis that changes its size, or that is dropped by -1.
  Mask moved(Mask mask, const Dims& from, const Dims& to, const Dims& to_axes);
  // Between a shape and one that it broadcasts to.
  Mask expanded(Mask mask, const Dims& from, const Dims& to);
  Mask collapsed(Mask mask, const Dims& from, const Dims& to);

  // The shape, with 1 for each axis along which the mask does not vary.
  Dims extent(Mask mask, const Dims& shape) const;

  // Adds the atoms of these masks to the graph.
  void prepare(std::span<const Mask> masks);
  // A prepared mask, as booleans whose shape is its `extent`.
  Value build(Mask mask, const Dims& shape);

 private:
  struct Digit {
    int64_t unit, size;  // Its value is index / unit % size.
    int64_t stride;      // In the atom.

    auto operator<=>(const Digit&) const = default;
  };
  struct Term {
    uint32_t atom;
    std::vector<Digit> digits;

    auto operator<=>(const Term&) const = default;
    int64_t stride_at(int64_t unit) const;
  };
  using Terms = std::vector<Term>;
  struct Atom {
    std::function<Value()> compute;
    std::array<Mask, 2> inputs;
    Value value = {};
  };
  // A shape's axes, split so that each digit of some masks is a run of whole parts. The outermost
  // part is first.
  struct Part {
    int64_t axis, unit, size;
    bool varies;
  };
  using Grid = std::vector<Part>;

  const Terms& terms(Mask mask) const { return *terms_[static_cast<size_t>(mask)]; }
  Mask of(Terms terms);
  static Term merged(Term term);
  std::optional<Grid> grid_of(const Dims& shape, Mask a, Mask b = Mask::kAll) const;
  Mask project(Mask mask, const Dims& shape, const Dims& axes);
  Mask combine(Mask a, Mask b, const Grid& grid, const Dims& axes);
  Value on_grid(Mask mask, const Grid& grid);
  template <class Compute>
  Mask remembered(Dims key, std::initializer_list<const Dims*> more, Compute compute);

  Graph& built_;
  std::vector<Atom> atoms_;
  std::map<Terms, Mask> numbers_;
  const Terms no_terms_ = {};
  std::vector<const Terms*> terms_ = {&no_terms_, &no_terms_};
  std::map<std::vector<int64_t>, Mask> answers_;
};

}  // namespace markstep::cpu
