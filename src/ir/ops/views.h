// Ops that address a value anew. The functions skip those that would change nothing.
#pragma once

#include "ir/graph.h"

namespace markstep {

struct Reshape {
  static constexpr std::string_view kName = "reshape";
  static constexpr Trait kTraits = kView;
  Dims shape;

  auto attrs() const { return std::tie(shape); }
  std::string label() const { return std::string(kName); }
  Type infer(InputTypes in) const;
  bool view(const Type& x, std::span<const ValueId> inputs, Access& access) const;
};

// Axis i of the result is axis order[i] of the input.
struct Permute {
  static constexpr std::string_view kName = "permute";
  static constexpr Trait kTraits = kView;
  Dims order;

  auto attrs() const { return std::tie(order); }
  Type infer(InputTypes in) const;
  bool view(const Type& x, std::span<const ValueId> inputs, Access& access) const;
};

struct Broadcast {
  static constexpr std::string_view kName = "broadcast";
  static constexpr Trait kTraits = kView;
  Dims shape;

  auto attrs() const { return std::tie(shape); }
  std::string label() const { return std::string(kName); }
  Type infer(InputTypes in) const;
  bool view(const Type& x, std::span<const ValueId> inputs, Access& access) const;
};

// Takes `shape` elements, `steps` apart. After x come the starts: a scalar for each axis that
// shrinks.
struct Slice {
  static constexpr std::string_view kName = "slice";
  static constexpr Trait kTraits = kView;
  Dims shape, steps;

  auto attrs() const { return std::tie(shape, steps); }
  Type infer(InputTypes in) const;
  bool view(const Type& x, std::span<const ValueId> inputs, Access& access) const;
};

// The last resort: any strides over the elements of a vector, from a scalar offset.
struct Strided {
  static constexpr std::string_view kName = "strided";
  static constexpr Trait kTraits = kView;
  Dims shape, strides;

  auto attrs() const { return std::tie(shape, strides); }
  Type infer(InputTypes in) const;
  bool view(const Type& x, std::span<const ValueId> inputs, Access& access) const;
};

// The same value, read anew at a later time. What is computed from it is computed then.
struct Rematerialize {
  static constexpr std::string_view kName = "rematerialize";
  static constexpr Trait kTraits = kView;

  static auto attrs() { return std::tuple(); }
  static Type infer(InputTypes in) { return {in[0].dtype, in[0].shape}; }
  static bool view(const Type& /*x*/, std::span<const ValueId> /*inputs*/, Access& access) {
    return access.is_rematerialized = true;
  }
};

Value reshape(Value x, const Dims& shape);
Value permute(Value x, const Dims& order);
Value broadcast(Value x, const Dims& shape);
// Swaps the last two axes.
Value transpose(Value x);
// The starts of these two are constants of the program.
Value slice(Value x, const Dims& starts, const Dims& shape, const Dims& steps);
Value narrow(Value x, int64_t axis, int64_t start, int64_t length);
// Adds leading axes of size 1.
Value with_rank(Value x, int64_t rank);
// The elements of x along one axis of a value of this rank, whose other axes have size 1.
Value along_axis(Value x, int64_t axis, int64_t rank);
// The inputs of a `Slice` of this shape: x, then a constant for the start of each axis that
// shrinks.
Values slice_inputs(Value x, const Dims& starts, const Dims& shape);

// Whether `shape` broadcasts to `target`.
bool broadcasts_to(const Dims& shape, const Dims& target);
// Widens `shape` so that `other` broadcasts to it. False if they disagree.
bool broadcast_into(Dims& shape, const Dims& other);
// The strides with which a tensor is read once it is broadcast to `rank` axes.
Dims broadcast_strides(const Dims& shape, const Dims& strides, int64_t rank);

}  // namespace markstep
