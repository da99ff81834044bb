// The emitter for AVX-512: 32 registers of 16 lanes, and masks in registers of their own.
#include "backends/cpu/jit/x86/writer.h"

namespace markstep::jit {
namespace x86 {
namespace {

class Avx512Writer final : public Writer {
 public:
  explicit Avx512Writer(const Formula& formula) : Writer(formula, Width::k512, kRegisters) {}

 private:
  static constexpr int kRegisters = 32, kConditionMask = 1, kTailMask = 2;

  void select(const Step& step, int to, const Operands& from) override {
    compare(step, kConditionMask, from[0], from[1]);
    const bool is_wide = step.lane == Lane::kF64 || step.lane == Lane::kI64;
    code_.vector(is_wide ? kVblendmpd : kVblendmps, to, in_register(from[3], scratch_), from[2],
                 {.mask = kConditionMask});
  }

  void shuffle(const Step& step, int to, Operand a, Operand b) override {
    // The lanes of `b` are numbered on from those of `a`.
    move(scratch_, constant([&](int lane) {
           return step.opcode == Opcode::kDeinterleave
                      ? 2 * lane + step.part
                      : (step.part * lanes_ + lane) / 2 + lane % 2 * lanes_;
         }));
    code_.vector(kVpermi2ps, scratch_, in_register(a, second_scratch_), b);
    move(to, Operand::in(scratch_));
  }

  void extract_high_half(int to, int from) override {
    code_.vector(kVextractf32x8Out, from, kNoSource, Operand::in(to), {.immediate = 1});
  }

  void insert_high_half(int to, int low, int high) override {
    code_.vector(kVinsertf32x8, to, low, Operand::in(high), {.immediate = 1});
  }

  void load_tail(const Step& step, int to, Operand memory) override {
    code_.vector(load_for(step), to, kNoSource, memory, {.mask = tail_mask(step), .zeroes = true});
  }

  void store_tail(const Step& step, int from, Operand memory) override {
    code_.vector(store_for(step), from, kNoSource, memory, {.mask = tail_mask(step)});
  }

  void store_narrow(const Step& step, int from, Operand memory) override {
    code_.vector(store_for(step), from, kNoSource, memory);
  }

  void forget_masks() override { masked_part_.reset(); }

  static VectorInstruction store_for(const Step& step) {
    return step.element_bytes == 1   ? kVpmovdbOut
           : step.element_bytes == 2 ? kVpmovdwOut
                                     : kVmovupsOut;
  }

  int tail_mask(const Step& step) {
    const std::pair<int, int> wanted(step.part, part_count(step.element_bytes));
    if (masked_part_ != wanted) mask_of_tail(step, kTailMask);
    masked_part_ = wanted;
    return kTailMask;
  }

  // The part that `kTailMask` is for now, and of how many.
  std::optional<std::pair<int, int>> masked_part_;
};

}  // namespace
}  // namespace x86

const Emitter kAvx512{Int64Support::kFull,
                      [](const Formula& formula) { return x86::Avx512Writer(formula).run(); }};

}  // namespace markstep::jit
