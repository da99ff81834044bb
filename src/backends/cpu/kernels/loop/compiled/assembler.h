// Encodes the few x86-64 instructions that a compiled loop uses. Vectors are AVX2's, of 8 floats.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <optional>
#include <vector>

namespace markstep::kernels::compiled {

enum Gpr : uint8_t { kRax, kRcx, kRdx, kRbx, kRsp, kRbp, kRsi, kRdi, kR8, kR9, kR10 };

// A register of either kind, or memory at `base + index * scale + offset`.
struct Place {
  enum class Kind : uint8_t { kRegister, kMemory, kInCode };
  Kind kind;
  int base = 0;
  int64_t offset = 0;  // In code, from its start.
  int index = kRsp;    // The encoding of no index.
  unsigned scale = 1;

  static Place in(int number) { return {Kind::kRegister, number}; }
  static Place at(Gpr base, int64_t offset = 0) { return {Kind::kMemory, base, offset}; }
  bool is_register() const { return kind == Kind::kRegister; }
};

struct VectorOp {
  uint8_t prefix;  // 0 for none, 1 for 66.
  uint8_t map;     // 1 for 0F, 2 for 0F 38, 3 for 0F 3A.
  uint8_t opcode;
  bool is_wide = true;  // Or on 128 bits.
};

inline constexpr VectorOp kMove{0, 1, 0x10}, kMoveOut{0, 1, 0x11}, kBroadcast{1, 2, 0x18},
    kBroadcastByte{1, 2, 0x78}, kBroadcastShort{1, 2, 0x79}, kWidenBytes{1, 2, 0x31},
    kWidenShorts{1, 2, 0x33}, kMoveHalfOut{0, 1, 0x11, false}, kExtractHalf{1, 3, 0x39},
    kPackToShorts{1, 1, 0x6b, false}, kPackToBytes{1, 1, 0x67, false},
    kMoveEightBytesOut{1, 1, 0xd6, false}, kBlend{1, 3, 0x4a};
// With the operands (target, source, other), these are named for what is added to the product.
inline constexpr VectorOp kMulAddSource{1, 2, 0x98}, kMulAddOther{1, 2, 0xa8},
    kMulAddTarget{1, 2, 0xb8};

enum class IntegerOp : uint8_t {
  kAddTo = 0x01,

  kXor = 0x33,
  kCompare = 0x3b,
  kMove = 0x8b,
  kAddress = 0x8d
};
enum class Condition : uint8_t { kNotZero = 0x85, kLessEqual = 0x8e };

class Assembler {
 public:
  int64_t size() const { return std::ssize(bytes_); }
  const std::vector<uint8_t>& bytes() const { return bytes_; }

  void word(uint32_t value) {
    for (int shift = 0; shift < 32; shift += 8) put(value >> shift);
  }

  // An instruction with no source takes 0.
  void vector(VectorOp op, int target, int source, Place other,
              std::optional<uint8_t> immediate = {}) {
    put(0xc4, (~extensions(target, other) & 7) << 5 | op.map,
        (~source & 15) << 3 | (op.is_wide ? 4 : 0) | op.prefix, op.opcode);
    operands(target, other, immediate ? 1 : 0);
    if (immediate) put(*immediate);
  }

  void integer(IntegerOp op, Gpr target, Place other) {
    put(0x48 | extensions(target, other), static_cast<uint8_t>(op));
    operands(target, other, 0);
  }

  void prefetch(Place line) {
    put(0x40 | extensions(0, line), 0x0f, 0x18);
    operands(1, line, 0);
  }

  // Sets the flags.
  void decrement(Gpr target) {
    put(0x48 | extensions(0, Place::in(target)), 0xff);
    operands(1, Place::in(target), 0);
  }

  // Makes room on the stack, aligned for vectors. Returns where its size is, for `set_word`.
  int64_t enter() {
    put(0x55);  // push rbp
    integer(IntegerOp::kMove, kRbp, Place::in(kRsp));
    put(0x48, 0x83, 0xe4, 0xe0);  // and rsp, -32
    put(0x48, 0x81, 0xec);        // sub rsp, size
    word(0);
    return size() - 4;
  }

  void leave() { put(0xc5, 0xf8, 0x77, 0xc9, 0xc3); }  // vzeroupper; leave; ret

  void jump_back(Condition condition, int64_t target) {
    put(0x0f, static_cast<uint8_t>(condition));
    word(target - size() - 4);
  }

  // Returns what to give `land`.
  int64_t jump_ahead() {
    put(0xe9);
    word(0);
    return size();
  }
  void land(int64_t jump) { set_word(jump - 4, size() - jump); }

  void set_word(int64_t at, uint32_t value) { std::memcpy(&bytes_[at], &value, sizeof value); }

 private:
  template <class... Bytes>
  void put(Bytes... each) {
    (bytes_.push_back(static_cast<uint8_t>(each)), ...);
  }

  // The fourth bit of each register's number.
  static int extensions(int target, Place other) {
    return (target >> 3) << 2 | (other.index >> 3) << 1 | other.base >> 3;
  }

  void operands(int target, Place other, int bytes_after) {
    const int middle = (target & 7) << 3;
    if (other.is_register()) return put(0xc0 | middle | (other.base & 7));
    if (other.kind == Place::Kind::kInCode) {
      put(middle | 5);
      return word(other.offset - size() - 4 - bytes_after);
    }
    const bool is_short = other.offset == static_cast<int8_t>(other.offset);
    put((is_short ? 0x40 : 0x80) | middle | 4,
        std::countr_zero(other.scale) << 6 | (other.index & 7) << 3 | (other.base & 7));
    is_short ? put(other.offset) : word(other.offset);
  }

  std::vector<uint8_t> bytes_;
};

}  // namespace markstep::kernels::compiled
