// The instructions for each step that computes. Only an instruction's last operand may be memory.
#include "backends/cpu/jit/x86/writer.h"

namespace markstep::jit::x86 {
namespace {

// For the steps that are one instruction with one or two operands.
VectorInstruction instruction_of(const Step& step) {
  // The choices are in the order of `Lane`.
  const auto by_lane = [&](std::array<VectorInstruction, 4> choices) {
    return choices[static_cast<size_t>(step.lane)];
  };
  switch (step.opcode) {
      // clang-format off
    case Opcode::kSqrt: return by_lane({kVsqrtps, kVsqrtpd});
    case Opcode::kRound: return by_lane({kVroundps, kVroundpd});
    case Opcode::kAdd: return by_lane({kVaddps, kVaddpd, kVpaddd, kVpaddq});
    case Opcode::kSubtract: return by_lane({kVsubps, kVsubpd, kVpsubd, kVpsubq});
    case Opcode::kMultiply: return by_lane({kVmulps, kVmulpd, {}, kVpmullq});
    case Opcode::kDivide: return by_lane({kVdivps, kVdivpd});
    case Opcode::kLesser: return by_lane({kVminps, kVminpd});
    case Opcode::kGreater: return by_lane({kVmaxps, kVmaxpd});
    case Opcode::kAnd: return kVandps;
    case Opcode::kOr: return kVorps;
    case Opcode::kXor: return kVxorps;
    case Opcode::kShiftLeft: return step.lane == Lane::kI32 ? kVpsllvd : kVpsllvq;
    case Opcode::kShiftRight: return kVpsravd;
    case Opcode::kShiftRightUnsigned: return kVpsrlvq;
    case Opcode::kNarrow: return step.lane == Lane::kF64 ? kVcvtpd2ps : kVcvtqq2ps;
    case Opcode::kToFloat: return step.lane == Lane::kI32 ? kVcvtdq2ps : kVcvtqq2pd;
    case Opcode::kToInteger: return by_lane({kVcvttps2dq, kVcvttpd2qq});
    default: return kVmovups;
      // clang-format on
  }
}

bool commutes(Opcode opcode) {
  return opcode == Opcode::kAdd || opcode == Opcode::kMultiply || opcode == Opcode::kAnd ||
         opcode == Opcode::kOr || opcode == Opcode::kXor;
}

}  // namespace

void Writer::compute(const Step& step, int to, const Operands& from) {
  Operand a = from[0], b = from[1];
  switch (step.opcode) {
    case Opcode::kSelect:
      return select(step, to, from);
    case Opcode::kInterleave:
    case Opcode::kDeinterleave:
      return shuffle(step, to, a, b);
    case Opcode::kWiden:
    case Opcode::kNarrow:
      return convert_width(step, to, a, b);
    case Opcode::kMulAdd:
      return mul_add(step.lane == Lane::kF64, to, a, b, from[2]);
    case Opcode::kShufflePairs: {
      // They are in the order of `PairOrder`.
      constexpr std::array kPicks = {picks(0, 0, 2, 2), picks(1, 0, 3, 2), picks(1, 1, 3, 3)};
      return code_.vector(kVpermilps, to, kNoSource, a, {.immediate = kPicks[step.detail]});
    }
    case Opcode::kRound: {
      // The instruction numbers its modes as `Rounding` does.
      constexpr uint8_t kRaisesNoFlag = 8;
      return code_.vector(instruction_of(step), to, kNoSource, a,
                          {.immediate = kRaisesNoFlag | step.detail});
    }
    default:
      if (step.arguments[1] == kNoStep) return code_.vector(instruction_of(step), to, kNoSource, a);
      if (commutes(step.opcode) && !a.is_register()) std::swap(a, b);
      return code_.vector(instruction_of(step), to, in_register(a, scratch_), b);
  }
}

// The digits of an instruction's name say which two operands it multiplies, and which it adds.
void Writer::mul_add(bool is_double, int to, Operand a, Operand b, Operand c) {
  if (b.is_register(to) || (!a.is_register() && b.is_register())) std::swap(a, b);
  if (a.is_register(to) && !b.is_register() && c.is_register())
    return code_.vector(is_double ? kVfmadd132pd : kVfmadd132ps, to, c.base, b);
  if (a.is_register(to))
    return code_.vector(is_double ? kVfmadd213pd : kVfmadd213ps, to, in_register(b, scratch_), c);
  move(to, c);
  code_.vector(is_double ? kVfmadd231pd : kVfmadd231ps, to, in_register(a, scratch_), b);
}

void Writer::convert_width(const Step& step, int to, Operand a, Operand b) {
  if (step.opcode == Opcode::kNarrow) {
    code_.vector(instruction_of(step), scratch_, kNoSource, a);
    code_.vector(instruction_of(step), second_scratch_, kNoSource, b);
    return insert_high_half(to, scratch_, second_scratch_);
  }
  if (step.part == 1 && a.is_register()) {
    extract_high_half(scratch_, a.base);
    a = Operand::in(scratch_);
  } else if (step.part == 1) {
    a = a.plus(vector_bytes_ / 2);
  }
  code_.vector(kVcvtps2pd, to, kNoSource, a);
}

void Writer::compare(const Step& select, int mask, Operand a, Operand b) {
  const int first = in_register(a, second_scratch_);
  const bool is_equality = static_cast<Comparison>(select.detail) == Comparison::kEqual;
  if (select.lane == Lane::kI32)
    return code_.vector(is_equality ? kVpcmpeqd : kVpcmpgtd, mask, first, b);
  if (select.lane == Lane::kI64)
    return code_.vector(is_equality ? kVpcmpeqq : kVpcmpgtq, mask, first, b);
  // They are in the order of `Comparison`.
  constexpr std::array kPredicates = {Predicate::kEqual, Predicate::kGreater,
                                      Predicate::kGreaterEqual, Predicate::kNotEqual,
                                      Predicate::kUnordered};
  code_.vector(select.lane == Lane::kF32 ? kVcmpps : kVcmppd, mask, first, b,
               {.immediate = static_cast<uint8_t>(kPredicates[select.detail])});
}

}  // namespace markstep::jit::x86
