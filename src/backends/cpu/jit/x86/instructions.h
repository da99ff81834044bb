// The x86-64 instructions that the emitters use, under the names in Intel's manual.
#pragma once

#include <cstdint>

namespace markstep::jit::x86 {

// These two are numbered as the VEX and EVEX prefixes number them.
enum class Prefix : uint8_t { kNone, k66, kF3, kF2 };
enum class OpcodeMap : uint8_t { kReserved, k0F, k0F38, k0F3A };

// Whether an instruction's memory operand is a whole vector. EVEX then has a short offset for it.
enum class Tuple : uint8_t { kFull, kOther };

struct VectorInstruction {
  Prefix prefix;
  OpcodeMap map = OpcodeMap::k0F;
  uint8_t opcode = 0;
  bool w = false;  // Mostly, that lanes have 64 bits.
  Tuple tuple = Tuple::kFull;
};

namespace vector_instructions {

using enum Prefix;
using enum OpcodeMap;
using enum Tuple;
inline constexpr bool kW0 = false, kW1 = true;

// clang-format off
// Both AVX2 and AVX-512 have these. A name that ends in `Out` is the form that writes memory.
inline constexpr VectorInstruction
    kVmovups{kNone, k0F, 0x10},       kVmovupsOut{kNone, k0F, 0x11},
    kVsqrtps{kNone, k0F, 0x51},       kVsqrtpd{k66, k0F, 0x51, kW1},
    kVaddps{kNone, k0F, 0x58},        kVaddpd{k66, k0F, 0x58, kW1},
    kVmulps{kNone, k0F, 0x59},        kVmulpd{k66, k0F, 0x59, kW1},
    kVsubps{kNone, k0F, 0x5c},        kVsubpd{k66, k0F, 0x5c, kW1},
    kVminps{kNone, k0F, 0x5d},        kVminpd{k66, k0F, 0x5d, kW1},
    kVdivps{kNone, k0F, 0x5e},        kVdivpd{k66, k0F, 0x5e, kW1},
    kVmaxps{kNone, k0F, 0x5f},        kVmaxpd{k66, k0F, 0x5f, kW1},
    kVcmpps{kNone, k0F, 0xc2},        kVcmppd{k66, k0F, 0xc2, kW1},
    // AVX-512 calls these two vrndscaleps and vrndscalepd.
    kVroundps{k66, k0F3A, 0x08},      kVroundpd{k66, k0F3A, 0x09, kW1},
    kVfmadd132ps{k66, k0F38, 0x98},   kVfmadd132pd{k66, k0F38, 0x98, kW1},
    kVfmadd213ps{k66, k0F38, 0xa8},   kVfmadd213pd{k66, k0F38, 0xa8, kW1},
    kVfmadd231ps{k66, k0F38, 0xb8},   kVfmadd231pd{k66, k0F38, 0xb8, kW1},
    kVpaddd{k66, k0F, 0xfe},          kVpaddq{k66, k0F, 0xd4, kW1},
    kVpsubd{k66, k0F, 0xfa},          kVpsubq{k66, k0F, 0xfb, kW1},
    kVpcmpeqd{k66, k0F, 0x76},        kVpcmpeqq{k66, k0F38, 0x29, kW1},
    kVpcmpgtd{k66, k0F, 0x66},        kVpcmpgtq{k66, k0F38, 0x37, kW1},
    kVpsllvd{k66, k0F38, 0x47},       kVpsllvq{k66, k0F38, 0x47, kW1},
    kVpsravd{k66, k0F38, 0x46},       kVpsrlvq{k66, k0F38, 0x45, kW1},
    kVandps{kNone, k0F, 0x54},        kVandnps{kNone, k0F, 0x55},
    kVorps{kNone, k0F, 0x56},         kVxorps{kNone, k0F, 0x57},
    kVpermilps{k66, k0F3A, 0x04},
    kVcvtdq2ps{kNone, k0F, 0x5b},     kVcvttps2dq{kF3, k0F, 0x5b},
    kVcvtpd2ps{k66, k0F, 0x5a, kW1},  kVcvtps2pd{kNone, k0F, 0x5a, kW0, kOther},
    kVpmovzxbd{k66, k0F38, 0x31, kW0, kOther},
    kVpmovzxwd{k66, k0F38, 0x33, kW0, kOther},
    kVpbroadcastb{k66, k0F38, 0x78, kW0, kOther},
    kVpbroadcastw{k66, k0F38, 0x79, kW0, kOther},
    kVbroadcastss{k66, k0F38, 0x18, kW0, kOther},
    // AVX-512 calls these two vbroadcastf32x2 and vbroadcastf32x4.
    kVbroadcastsd{k66, k0F38, 0x19, kW0, kOther},
    kVbroadcastf128{k66, k0F38, 0x1a, kW0, kOther};

// Only the AVX2 emitter uses these.
inline constexpr VectorInstruction
    kVblendvps{k66, k0F3A, 0x4a},     kVshufps{kNone, k0F, 0xc6},
    kVunpcklps{kNone, k0F, 0x14},     kVunpckhps{kNone, k0F, 0x15},
    kVpermpd{k66, k0F3A, 0x01, kW1},  kVperm2f128{k66, k0F3A, 0x06},
    kVpshufb{k66, k0F38, 0x00},       kVpermd{k66, k0F38, 0x36},
    kVinsertf128{k66, k0F3A, 0x18},   kVextractf128Out{k66, k0F3A, 0x19},
    kVmaskmovps{k66, k0F38, 0x2c},    kVmaskmovpsOut{k66, k0F38, 0x2e},
    kVpinsrb{k66, k0F3A, 0x20},       kVpextrbOut{k66, k0F3A, 0x14},
    kVpinsrw{k66, k0F, 0xc4},         kVpextrwOut{k66, k0F3A, 0x15},
    kVmovqOut{k66, k0F, 0xd6};

// Only AVX-512 has these.
inline constexpr VectorInstruction
    kVblendmps{k66, k0F38, 0x65},     kVblendmpd{k66, k0F38, 0x65, kW1},
    kVpermi2ps{k66, k0F38, 0x77},     kVpmullq{k66, k0F38, 0x40, kW1},
    kVcvtqq2ps{kNone, k0F, 0x5b, kW1},
    kVcvtqq2pd{kF3, k0F, 0xe6, kW1},  kVcvttpd2qq{k66, k0F, 0x7a, kW1},
    kVinsertf32x8{k66, k0F3A, 0x1a, kW0, kOther},
    kVextractf32x8Out{k66, k0F3A, 0x1b, kW0, kOther},
    kVpmovdbOut{kF3, k0F38, 0x31, kW0, kOther},
    kVpmovdwOut{kF3, k0F38, 0x33, kW0, kOther};
// clang-format on

}  // namespace vector_instructions

// The immediate of a shuffle that picks four items.
constexpr uint8_t picks(int first, int second, int third, int fourth) {
  return first | second << 2 | third << 4 | fourth << 6;
}

// The predicates of vcmpps and vcmppd. Only the last two hold for a NaN.
enum class Predicate : uint8_t {
  kEqual = 0,
  kGreaterEqual = 13,
  kGreater = 14,
  kUnordered = 3,
  kNotEqual = 4
};

// On 64-bit integers, with a register and another operand. `kAddOut` adds to the other operand.
enum class IntegerInstruction : uint8_t {
  kAddOut = 0x01,
  kCmp = 0x3b,
  kMovOut = 0x89,
  kMov = 0x8b,
  kLea = 0x8d
};
// With a 32-bit immediate. They share one opcode, and these numbers extend it.
enum class ImmediateInstruction : uint8_t { kAdd = 0, kAnd = 4, kSub = 5, kCmp = 7 };

enum class Jump : uint8_t { kJe = 0x84, kJne = 0x85, kJle = 0x8e, kJg = 0x8f };

// The opcodes that the assembler's own functions write.
inline constexpr uint8_t kPush = 0x50, kPop = 0x58, kRet = 0xc3, kInt3 = 0xcc, kMovImmediate = 0xb8,
                         kWithImmediate = 0x81, kTwoByteEscape = 0x0f, kVzeroupper = 0x77;
// An opcode that needs the `reg` field of ModRM to name the instruction.
struct ExtendedOpcode {
  uint8_t opcode, extension;
};
inline constexpr ExtendedOpcode kCallIndirect{0xff, 2}, kPrefetcht0{0x18, 1};

}  // namespace markstep::jit::x86
