// Encodes x86-64 instructions, and keeps a pool of constant vectors behind them.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "backends/cpu/jit/x86/instructions.h"

namespace markstep::jit::x86 {

// clang-format off
enum Gpr : uint8_t {
  kRax, kRcx, kRdx, kRbx, kRsp, kRbp, kRsi, kRdi, kR8, kR9, kR10, kR11, kR12, kR13, kR14, kR15
};
// clang-format on

// Numbered as the prefixes number them. The widest takes EVEX, and the others VEX.
enum class Width : uint8_t { k128, k256, k512 };
constexpr int bytes_of(Width width) { return 16 << static_cast<int>(width); }

// A register of any kind, memory at `base + index * scale + offset`, or a constant in the pool.
struct Operand {
  enum class Kind : uint8_t { kRegister, kMemory, kPooled };
  // The stack pointer cannot be an index, so its number means none.
  static constexpr Gpr kNoIndex = kRsp;

  Kind kind = Kind::kRegister;
  int base = 0;
  int64_t offset = 0;
  Gpr index = kNoIndex;
  unsigned scale = 1;

  static Operand in(int number) { return {Kind::kRegister, number}; }
  static Operand at(Gpr base, int64_t offset = 0, Gpr index = kNoIndex, unsigned scale = 1) {
    return {Kind::kMemory, base, offset, index, scale};
  }

  bool is_register() const { return kind == Kind::kRegister; }
  bool is_register(int number) const { return is_register() && base == number; }
  Operand plus(int64_t bytes) const { return {kind, base, offset + bytes, index, scale}; }
};

struct VectorOptions {
  std::optional<uint8_t> immediate = {};
  std::optional<Width> width = {};  // If it is not the assembler's.
  int mask = 0;                     // One of AVX-512's mask registers, or 0 for all lanes.
  bool zeroes = false;              // Whether the lanes outside the mask become zero.
};

// The 32-bit lanes of a constant. A narrower vector uses the first.
using Words = std::array<uint32_t, 16>;

class Assembler {
 public:
  // For an instruction that has no `source`.
  static constexpr int kNoSource = 0;

  explicit Assembler(Width width) : width_(width) {}

  // In Intel's order, the operands are `target, source, other`. An instruction that writes `other`
  // reads `target`.
  void vector(VectorInstruction instruction, int target, int source, Operand other,
              const VectorOptions& options = {});
  Operand constant(const Words& words);

  void integer(IntegerInstruction instruction, Gpr target, Operand other);
  void integer(ImmediateInstruction instruction, Operand target, int32_t immediate);
  void mov(Gpr target, uint64_t immediate);
  void push(Gpr source);
  void pop(Gpr target);
  void call(Gpr function);
  void ret();
  void prefetcht0(Operand line);
  void vzeroupper();

  int64_t here() const { return std::ssize(bytes_); }
  void jump_back(Jump jump, int64_t target);
  // Returns what to give `land`, which makes the jump come to the next instruction.
  int64_t jump_ahead(Jump jump);
  void land(int64_t jump);

  std::vector<uint8_t> finish();

 private:
  // Where an instruction has an offset into the pool, and where that instruction ends.
  struct PoolUse {
    int64_t field, end, offset;
  };

  void put(uint64_t value, int bytes = 1);
  void set_offset(int64_t field, int64_t offset);
  void put_rex(bool is_64_bit, int reg, Operand other);
  void put_operands(int reg, Operand other, int short_offset_unit = 1, int bytes_after = 0);

  Width width_;
  std::vector<uint8_t> bytes_;
  std::vector<Words> pool_;
  std::vector<PoolUse> pool_uses_;
};

}  // namespace markstep::jit::x86
