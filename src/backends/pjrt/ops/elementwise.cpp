#include "ir/ops/elementwise.h"

#include "backends/pjrt/lowering.h"

namespace markstep::pjrt {
namespace {

bool has_op_in_stablehlo(Function function, DType dtype) {
  using enum Function;
  switch (function) {
      // clang-format off
    case kExp2: case kLog2: case kLog10: case kErf: case kErfc: case kTan: case kAsin: case kAcos:
    case kAtan: case kSinh: case kCosh: case kAsinh: case kAcosh: case kAtanh: case kTrunc:
    case kHypot:
      return false;
    // XLA's complex root ignores the sign of a zero, which chooses the side of the branch cut.
    // Its complex sine loses digits near zero.
    case kSqrt: case kSin: case kSigmoid: return !is_complex(dtype);
    // XLA's integer power reads only the lowest bits of the exponent.
    case kPow: return !is_integer(dtype);
    default: return true;
      // clang-format on
  }
}

// A 16-bit float stays one where the op is exact, or rounds correctly. Other functions are
// approximations, which a plugin may compute in several 16-bit steps.
Support apply_support(const Apply& op, InputTypes inputs) {
  const DType dtype = inputs[inputs.size() - 1].dtype;
  if (opmath_dtype(dtype) != dtype) {
    const bool is_basic = op.function >= Function::kAdd && op.function <= Function::kDiv;
    if (dtype == DType::kC32 || op.function == Function::kComplex ||
        !(is_basic || is_exact_on_floats(op.function))) {
      return Support::kWidened;
    }
  }
  return has_op_in_stablehlo(op.function, dtype) ? Support::kNative : Support::kDecomposed;
}

Hlo with_sign_of(const Hlo& magnitude, const Hlo& model) {
  const int64_t bytes = size_of(model.dtype);
  const DType bits = bytes == 2 ? DType::kI16 : bytes == 4 ? DType::kI32 : DType::kI64;
  const Hlo size = unary("abs", magnitude);
  return select(bitcast(model, bits) < 0, unary("negate", size), size);
}

Hlo applied(Function function, const Hlos& in) {
  const DType dtype = in.back().dtype;
  const auto one = [&](std::string_view name) { return unary(name, in[0]); };
  const auto two = [&](std::string_view name) { return binary(name, in[0], in[1]); };
  // Of two equal floats we give the second, where StableHLO puts -0 below +0.
  const auto first_if = [&](const Hlo& wins) { return select(wins | is_nan(in[0]), in[0], in[1]); };
  const auto test = [&](std::string_view how) { return as_flags(compare(how, in[0], in[1])); };
  using enum Function;
  switch (function) {
      // clang-format off
    case kNeg: return one("negate");
    case kAbs: return is_unsigned(dtype) ? in[0] : one("abs");
    case kSqrt: return one("sqrt");
    case kExp: return exp(in[0]);
    case kExpm1: return one("exponential_minus_one");
    case kLog: return one("log");
    case kLog1p: return one("log_plus_one");
    case kSigmoid: return sigmoid(in[0]);
    case kTanh: return tanh(in[0]);
    case kSin: return one("sine");
    case kCos: return one("cosine");
    case kFloor: return one("floor");
    case kCeil: return one("ceil");
    case kRound: return one("round_nearest_even");
    case kReal: return real(in[0]);
    case kImag: return imag(in[0]);
    case kComplex: return make_complex(in[0], in[1]);
    case kAdd: return two("add");
    case kSub: return two("subtract");
    case kMul: return is_floating(dtype) ? rounded_product(in[0], in[1]) : two("multiply");
    case kDiv: return two("divide");
    case kFmod: return two("remainder");
    case kPow: return two("power");
    case kAtan2: return two("atan2");
    case kCopysign: return with_sign_of(in[0], in[1]);
    case kMaximum: return is_floating(dtype) ? first_if(in[1] < in[0]) : two("maximum");
    case kMinimum: return is_floating(dtype) ? first_if(in[0] < in[1]) : two("minimum");
    case kAnd: return two("and");
    case kOr: return two("or");
    case kXor: return two("xor");
    case kShiftLeft: return in[0] << in[1];
    case kShiftRight: return is_unsigned(dtype) ? in[0] >> in[1] : two("shift_right_arithmetic");
    case kEqual: return test("EQ");
    case kNotEqual: return test("NE");
    case kLess: return test("LT");
    case kLessEqual: return test("LE");
    case kWhere: return select(as_predicate(in[0]), in[1], in[2]);
    case kMulAdd: return in[0] * in[1] + in[2];
    default: fail_invariant(__FILE__, __LINE__, text("{} was not decomposed", function));
      // clang-format on
  }
}

Hlo lower_apply(const Apply& op, const Site& site) {
  Hlos in = site.in;
  // A byte of a boolean counts as true whatever bits it has.
  if (site.input_dtype == DType::kBool) {
    for (Hlo& operand : in) operand = as_flags(as_predicate(operand));
  }
  const Hlo result = applied(op.function, in);
  const bool may_skip_rounding = result.dtype == DType::kBF16 && !is_exact_on_floats(op.function);
  return may_skip_rounding ? rounded_to(result, result.dtype) : result;
}

// StableHLO saturates. Eager converts to a signed integer of 32 or 64 bits, gets the least one for
// all that does not fit (as x86 does), and then drops the high bits.
Hlo float_to_integer(const Hlo& x, DType dtype) {
  const bool is_long = size_of(dtype) == 8 || dtype == DType::kU8 || dtype == DType::kU32;
  const double limit = is_long ? 0x1p63 : 0x1p31;
  const Hlo whole =
      select(unary("abs", x) < limit, convert(x, is_long ? DType::kI64 : DType::kI32), -limit);
  if (dtype != DType::kU64) return convert(whole, dtype);
  return select(x < limit, bitcast(whole, dtype), convert(x, dtype));
}

// `x` is a real number or a predicate, and `dtype` a float or an integer.
Hlo cast_real(Hlo x, DType dtype) {
  if (x.dtype == dtype) return x;
  if (is_16_bit_float(x.dtype) || (is_16_bit_float(dtype) && !is_floating(x.dtype)))
    x = convert(x, DType::kF32);
  if (!is_floating(x.dtype)) return convert(x, dtype);
  if (!is_floating(dtype)) return float_to_integer(x, dtype);
  return size_of(dtype) < size_of(x.dtype) ? rounded_to(x, dtype) : convert(x, dtype);
}

// StableHLO has no complex32, so one is held as the bits of its two parts.
Hlo unpack_complex32(const Hlo& bits) {
  const auto part = [](const Hlo& low) {
    return convert(bitcast(convert(low, DType::kU16), DType::kF16), DType::kF32);
  };
  const Hlo real_part = part(bits);
  return make_complex(real_part, part(bits >> 16));
}

Hlo pack_complex32(const Hlo& real_part, const Hlo& imaginary_part) {
  const auto bits = [](const Hlo& part) {
    return convert(bitcast(part, DType::kU16), DType::kU32);
  };
  const Hlo low = bits(real_part);
  return low | (bits(imaginary_part) << 16);
}

Hlo lower_cast(const Cast& op, const Site& site) {
  const Hlo x = site.input_dtype == DType::kBool  ? as_predicate(site.in[0])
                : site.input_dtype == DType::kC32 ? unpack_complex32(site.in[0])
                                                  : site.in[0];
  if (op.dtype == DType::kBool) return as_flags(x.dtype == DType::kBool ? x : as_predicate(x));
  const DType part = real_dtype(op.dtype);
  Hlo real_part = cast_real(is_complex(x.dtype) ? real(x) : x, part);
  if (!is_complex(op.dtype)) return real_part;
  const Hlo imaginary_part =
      is_complex(x.dtype) ? cast_real(imag(x), part) : site.builder.constant(part, 0.0);
  return op.dtype == DType::kC32 ? pack_complex32(real_part, imaginary_part)
                                 : make_complex(real_part, imaginary_part);
}

}  // namespace

const Family kElementwiseFamily([](Lowerings& all) {
  all.add(+[](const Constant& op, const Site& site) {
    return site.builder.constant(site.result.dtype, Element::of(op.dtype, op.value));
  });
  all.add(lower_apply, apply_support);
  all.add(lower_cast);
});

}  // namespace markstep::pjrt
