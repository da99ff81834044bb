// The fields have the names that they have in volume 2, chapter 2 of Intel's manual.
#include "backends/cpu/jit/x86/assembler.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace markstep::jit::x86 {
namespace {

// Each struct lists its fields from the lowest bit of its first byte.
struct Rex {
  uint8_t b : 1, x : 1, r : 1, w : 1, marker : 4 = 0b0100;
};
struct Vex {
  uint8_t marker = 0xc4;
  uint8_t map : 5, not_b : 1, not_x : 1, not_r : 1;
  uint8_t prefix : 2, width : 1, not_source : 4, w : 1;
};
struct Evex {
  uint8_t marker = 0x62;
  uint8_t map : 4, not_high_r : 1, not_b : 1, not_x : 1, not_r : 1;
  uint8_t prefix : 2, always_set : 1 = 1, not_source : 4, w : 1;
  uint8_t mask : 3, not_high_source : 1, broadcasts : 1 = 0, width : 2, zeroes : 1;
};
enum Mod : uint8_t { kNoOffset, kShortOffset, kLongOffset, kDirect };
struct ModRm {
  uint8_t rm : 3, reg : 3, mod : 2;
};
struct Sib {
  uint8_t base : 3, index : 3, scale : 2;
};
// Two values of `ModRm::rm` for memory.
constexpr uint8_t kSibFollows = 4, kRipRelative = 5;

constexpr bool bit(int number, int place) { return (number >> place & 1) != 0; }
constexpr uint8_t low_bits(int number, int count) { return number & ((1 << count) - 1); }

template <class Fields>
void append(std::vector<uint8_t>& bytes, Fields fields) {
  for (const uint8_t byte : std::bit_cast<std::array<uint8_t, sizeof fields>>(fields))
    bytes.push_back(byte);
}

}  // namespace

void Assembler::vector(VectorInstruction instruction, int target, int source, Operand other,
                       const VectorOptions& options) {
  const Width width = options.width.value_or(width_);
  const auto map = static_cast<uint8_t>(instruction.map);
  const auto prefix = static_cast<uint8_t>(instruction.prefix);
  int short_offset_unit = 1;
  if (width == Width::k512) {
    append(bytes_, Evex{.map = map,
                        .not_high_r = !bit(target, 4),
                        .not_b = !bit(other.base, 3),
                        .not_x = !(other.is_register() ? bit(other.base, 4) : bit(other.index, 3)),
                        .not_r = !bit(target, 3),
                        .prefix = prefix,
                        .not_source = low_bits(~source, 4),
                        .w = instruction.w,
                        .mask = low_bits(options.mask, 3),
                        .not_high_source = !bit(source, 4),
                        .width = static_cast<uint8_t>(width),
                        .zeroes = options.zeroes});
    short_offset_unit = instruction.tuple == Tuple::kFull ? bytes_of(width) : 0;
  } else {
    append(bytes_, Vex{.map = map,
                       .not_b = !bit(other.base, 3),
                       .not_x = !bit(other.index, 3),
                       .not_r = !bit(target, 3),
                       .prefix = prefix,
                       .width = static_cast<uint8_t>(width),
                       .not_source = low_bits(~source, 4),
                       .w = instruction.w});
  }
  put(instruction.opcode);
  put_operands(target, other, short_offset_unit, options.immediate ? 1 : 0);
  if (options.immediate) put(*options.immediate);
}

Operand Assembler::constant(const Words& words) {
  const int64_t index = std::ranges::find(pool_, words) - pool_.begin();
  if (index == std::ssize(pool_)) pool_.push_back(words);
  return {Operand::Kind::kPooled, 0, index * bytes_of(width_)};
}

void Assembler::integer(IntegerInstruction instruction, Gpr target, Operand other) {
  put_rex(true, target, other);
  put(static_cast<uint8_t>(instruction));
  put_operands(target, other);
}

void Assembler::integer(ImmediateInstruction instruction, Operand target, int32_t immediate) {
  put_rex(true, 0, target);
  put(kWithImmediate);
  put_operands(static_cast<int>(instruction), target);
  put(immediate, 4);
}

void Assembler::mov(Gpr target, uint64_t immediate) {
  // A write to the low half of a register clears the rest.
  const bool is_long = immediate > UINT32_MAX;
  put_rex(is_long, 0, Operand::in(target));
  put(kMovImmediate | low_bits(target, 3));
  put(immediate, is_long ? 8 : 4);
}

void Assembler::push(Gpr source) {
  put_rex(false, 0, Operand::in(source));
  put(kPush | low_bits(source, 3));
}

void Assembler::pop(Gpr target) {
  put_rex(false, 0, Operand::in(target));
  put(kPop | low_bits(target, 3));
}

void Assembler::call(Gpr function) {
  put_rex(false, 0, Operand::in(function));
  put(kCallIndirect.opcode);
  put_operands(kCallIndirect.extension, Operand::in(function));
}

void Assembler::ret() { put(kRet); }

void Assembler::prefetcht0(Operand line) {
  put_rex(false, 0, line);
  put(kTwoByteEscape);
  put(kPrefetcht0.opcode);
  put_operands(kPrefetcht0.extension, line);
}

void Assembler::vzeroupper() {
  append(bytes_, Vex{.map = static_cast<uint8_t>(OpcodeMap::k0F),
                     .not_b = true,
                     .not_x = true,
                     .not_r = true,
                     .prefix = static_cast<uint8_t>(Prefix::kNone),
                     .width = static_cast<uint8_t>(Width::k128),
                     .not_source = low_bits(~kNoSource, 4),
                     .w = false});
  put(kVzeroupper);
}

void Assembler::jump_back(Jump jump, int64_t target) {
  const int64_t end = jump_ahead(jump);
  set_offset(end - 4, target - end);
}

int64_t Assembler::jump_ahead(Jump jump) {
  put(kTwoByteEscape);
  put(static_cast<uint8_t>(jump));
  put(0, 4);
  return here();
}

void Assembler::land(int64_t jump) { set_offset(jump - 4, here() - jump); }

std::vector<uint8_t> Assembler::finish() {
  while (here() % bytes_of(width_) != 0) put(kInt3);
  for (const auto [field, end, offset] : pool_uses_) set_offset(field, here() + offset - end);
  for (const Words& words : pool_) {
    for (int lane = 0; lane < bytes_of(width_) / 4; ++lane) put(words[lane], 4);
  }
  return std::move(bytes_);
}

void Assembler::put(uint64_t value, int bytes) {
  for (; bytes > 0; --bytes, value >>= 8) bytes_.push_back(static_cast<uint8_t>(value));
}

void Assembler::set_offset(int64_t field, int64_t offset) {
  const auto narrow = static_cast<int32_t>(offset);
  std::memcpy(&bytes_[field], &narrow, sizeof narrow);
}

void Assembler::put_rex(bool is_64_bit, int reg, Operand other) {
  const Rex rex{
      .b = bit(other.base, 3), .x = bit(other.index, 3), .r = bit(reg, 3), .w = is_64_bit};
  if (rex.b || rex.x || rex.r || rex.w) append(bytes_, rex);
}

// A short offset counts in `short_offset_unit`s. If that is 0, it is used only for an offset of 0.
void Assembler::put_operands(int reg, Operand other, int short_offset_unit, int bytes_after) {
  const uint8_t reg_field = low_bits(reg, 3), base_field = low_bits(other.base, 3);
  if (other.is_register()) return append(bytes_, ModRm{base_field, reg_field, kDirect});
  if (other.kind == Operand::Kind::kPooled) {
    append(bytes_, ModRm{kRipRelative, reg_field, kNoOffset});
    pool_uses_.push_back({here(), here() + 4 + bytes_after, other.offset});
    return put(0, 4);
  }
  const int64_t units = short_offset_unit == 0 ? 0 : other.offset / short_offset_unit;
  const bool is_short =
      units * short_offset_unit == other.offset && units == static_cast<int8_t>(units);
  append(bytes_, ModRm{kSibFollows, reg_field, is_short ? kShortOffset : kLongOffset});
  append(bytes_,
         Sib{base_field, low_bits(other.index, 3), low_bits(std::countr_zero(other.scale), 2)});
  is_short ? put(units) : put(other.offset, 4);
}

}  // namespace markstep::jit::x86
