// The emitter for AVX2 with FMA: 16 registers of 8 lanes, and masks that are vectors. Most shuffles
// stay within each half of a vector.
#include "backends/cpu/jit/x86/writer.h"

namespace markstep::jit {
namespace x86 {
namespace {

class Avx2Writer final : public Writer {
 public:
  explicit Avx2Writer(const Formula& formula) : Writer(formula, Width::k256, kRegisters) {}

 private:
  static constexpr int kRegisters = 16;

  void select(const Step& step, int to, const Operands& from) override {
    compare(step, scratch_, from[0], from[1]);
    // A blend costs up to three times as much as these.
    if (is_constant(step.arguments[3], 0)) return code_.vector(kVandps, to, scratch_, from[2]);
    if (is_constant(step.arguments[2], 0)) return code_.vector(kVandnps, to, scratch_, from[3]);
    if (is_constant(step.arguments[2], UINT64_MAX))
      return code_.vector(kVorps, to, scratch_, from[3]);
    // The immediate's high half names the mask's register.
    code_.vector(kVblendvps, to, in_register(from[3], second_scratch_), from[2],
                 {.immediate = scratch_ << 4});
  }

  void shuffle(const Step& step, int to, Operand a, Operand b) override {
    const int first = in_register(a, second_scratch_), part = step.part;
    if (step.opcode == Opcode::kDeinterleave) {
      code_.vector(kVshufps, to, first, b, {.immediate = picks(part, part + 2, part, part + 2)});
      return code_.vector(kVpermpd, to, kNoSource, Operand::in(to),
                          {.immediate = picks(0, 2, 1, 3)});
    }
    code_.vector(kVunpcklps, scratch_, first, b);
    code_.vector(kVunpckhps, to, first, b);
    // It takes the same half of both.
    code_.vector(kVperm2f128, to, scratch_, Operand::in(to),
                 {.immediate = picks(part, 0, part + 2, 0)});
  }

  void extract_high_half(int to, int from) override {
    code_.vector(kVextractf128Out, from, kNoSource, Operand::in(to), {.immediate = 1});
  }

  void insert_high_half(int to, int low, int high) override {
    code_.vector(kVinsertf128, to, low, Operand::in(high), {.immediate = 1});
  }

  void load_tail(const Step& step, int to, Operand memory) override {
    if (step.element_bytes >= 4) {
      mask_of_tail(step, second_scratch_);
      return code_.vector(kVmaskmovps, to, second_scratch_, memory);
    }
    code_.vector(kVxorps, to, to, Operand::in(to));
    for_each_tail_element(step, step.element_bytes == 1 ? kVpinsrb : kVpinsrw, to, to, memory);
    code_.vector(load_for(step), to, kNoSource, Operand::in(to));
  }

  void store_tail(const Step& step, int from, Operand memory) override {
    if (step.element_bytes >= 4) {
      mask_of_tail(step, second_scratch_);
      return code_.vector(kVmaskmovpsOut, from, second_scratch_, memory);
    }
    for_each_tail_element(step, step.element_bytes == 1 ? kVpextrbOut : kVpextrwOut,
                          packed(step, from), kNoSource, memory);
  }

  void store_narrow(const Step& step, int from, Operand memory) override {
    code_.vector(step.element_bytes == 1 ? kVmovqOut : kVmovupsOut, packed(step, from), kNoSource,
                 memory, {.width = Width::k128});
  }

  // Moves the low end of each lane to the start of a scratch register, and returns that.
  int packed(const Step& step, int from) {
    // The four elements in each half of the vector end up in this many lanes.
    const int used = step.element_bytes;
    const Operand bytes = constant([&](int lane) {
      uint32_t sources = 0;
      for (int byte = 0; byte < 4; ++byte) {
        const int place = lane % used * 4 + byte;
        sources |= (place / used * 4 + place % used) << (8 * byte);
      }
      return sources;
    });
    code_.vector(kVpshufb, scratch_, from, bytes);
    move(second_scratch_, constant([&](int lane) { return lane / used % 2 * 4 + lane % used; }));
    code_.vector(kVpermd, scratch_, second_scratch_, Operand::in(scratch_));
    return scratch_;
  }

  // No instruction masks elements of 1 or 2 bytes, so these move one at a time.
  void for_each_tail_element(const Step& step, VectorInstruction instruction, int target,
                             int source, Operand memory) {
    std::vector<int64_t> exits;
    for (int lane = 0; lane < lanes_ - 1; ++lane) {
      if (lane > 0) {
        code_.integer(ImmediateInstruction::kCmp, Operand::in(kTailColumns), lane);
        exits.push_back(code_.jump_ahead(Jump::kJe));
      }
      code_.vector(instruction, target, source, memory.plus(lane * step.element_bytes),
                   {.immediate = lane, .width = Width::k128});
    }
    for (const int64_t jump : exits) code_.land(jump);
  }
};

}  // namespace
}  // namespace x86

const Emitter kAvx2{Int64Support::kBasic,
                    [](const Formula& formula) { return x86::Avx2Writer(formula).run(); }};

}  // namespace markstep::jit
