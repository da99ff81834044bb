// Ops that move elements of any dtype without changing them.
#pragma once

#include "ir/ops/views.h"

namespace markstep {

// The same value in memory of its own. The back end adds these to change a layout.
struct Copy {
  static constexpr std::string_view kName = "copy";
  static constexpr Trait kTraits = kElementwise;

  static auto attrs() { return std::tuple(); }
  static Type infer(InputTypes in) { return {in[0].dtype, in[0].shape}; }
};

// The first input, with the last in place of the part that the view selects. The inputs before the
// last are the view's.
template <class View>
struct Update {
  static constexpr std::string_view kName = "update";
  static constexpr Trait kTraits = kNoTraits;
  View part;

  auto attrs() const { return part.attrs(); }
  std::string label() const { return text("update_{}", View::kName); }
  Type infer(InputTypes in) const {
    const Type& update = in[in.size() - 1];
    MS_INVARIANT(update.dtype == in[0].dtype && update.shape == part.shape,
                 "update: {} does not fill {} of {}", update, part.shape, in[0]);
    return {in[0].dtype, in[0].shape};
  }
};

struct Concat {
  static constexpr std::string_view kName = "concat";
  static constexpr Trait kTraits = kNoTraits;
  int64_t axis;

  auto attrs() const { return std::tie(axis); }
  Type infer(InputTypes in) const {
    Type result{in[0].dtype, in[0].shape};
    int64_t total = 0;
    for (size_t index = 0; index < in.size(); ++index) {
      total += result.shape[axis] = in[index].shape[axis];
      MS_INVARIANT(in[index].dtype == result.dtype && in[index].shape == result.shape,
                   "concat: cannot join {} to {} along {}", in[index], in[0], axis);
    }
    result.shape[axis] = total;
    return result;
  }
};

// (x, a scalar) -> x, with that many copies of the scalar before and after its elements
// along each axis. A negative amount cuts instead.
struct Pad {
  static constexpr std::string_view kName = "pad";
  static constexpr Trait kTraits = kNoTraits;
  Dims before, after;

  auto attrs() const { return std::tie(before, after); }
  Type infer(InputTypes in) const;
  Value decompose(const Values& in) const;
};

struct Reverse {
  static constexpr std::string_view kName = "reverse";
  static constexpr Trait kTraits = kNoTraits;
  Dims axes;

  auto attrs() const { return std::tie(axes); }
  Type infer(InputTypes in) const;
};

// The row-major bytes of x as a vector of another dtype or length, cut or padded with zeros.
struct Reinterpret {
  static constexpr std::string_view kName = "reinterpret";
  static constexpr Trait kTraits = kNoTraits;
  DType dtype;
  int64_t length;

  auto attrs() const { return std::tie(dtype, length); }
  std::string label() const { return std::string(kName); }
  Type infer(InputTypes /*any*/) const { return {dtype, {length}}; }
};

// These skip the op where it would change nothing.
Value concat(const Values& parts, int64_t axis);
Value pad(Value x, Value fill, const Dims& before, const Dims& after);
Value reverse(Value x, Dims axes);

}  // namespace markstep
