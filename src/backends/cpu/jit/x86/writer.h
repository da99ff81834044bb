// What the emitters for AVX2 and AVX-512 share: the loops over rows and columns, calls, addresses
// and plain arithmetic. They differ in masks, shuffles and narrow stores.
#pragma once

#include "backends/cpu/jit/allocator.h"
#include "backends/cpu/jit/emitter.h"
#include "backends/cpu/jit/x86/assembler.h"

namespace markstep::jit::x86 {

using namespace vector_instructions;  // NOLINT(*-using-namespace)

// One step's arguments, for one vector.
using Operands = std::array<Operand, 4>;

class Writer {
 public:
  Writer(const Writer&) = delete;
  Writer& operator=(const Writer&) = delete;
  virtual ~Writer() = default;

  MachineCode run();

 protected:
  // It holds the columns that are left over from whole vectors.
  static constexpr Gpr kTailColumns = kR15;
  static constexpr int kNoSource = Assembler::kNoSource;

  Writer(const Formula& formula, Width width, int registers);

  // Each of these may use the two scratch registers, and must write `to` only after its last read.
  virtual void select(const Step& step, int to, const Operands& from) = 0;
  virtual void shuffle(const Step& step, int to, Operand a, Operand b) = 0;
  virtual void extract_high_half(int to, int from) = 0;
  virtual void insert_high_half(int to, int low, int high) = 0;
  // A tail touches only the elements that the row has. `from` is not the second scratch register.
  virtual void load_tail(const Step& step, int to, Operand memory) = 0;
  virtual void store_tail(const Step& step, int from, Operand memory) = 0;
  virtual void store_narrow(const Step& step, int from, Operand memory) = 0;
  // After this, no mask register holds what it did.
  virtual void forget_masks() {}

  // The register that holds an operand. One in memory is loaded into `spare`.
  int in_register(Operand operand, int spare);
  void move(int to, Operand from);
  // These two write a mask: a vector for AVX2, and a mask register for AVX-512. They use the second
  // scratch register.
  void compare(const Step& select, int mask, Operand a, Operand b);
  void mask_of_tail(const Step& transfer, int mask);

  // The instruction that loads whole lanes, or widens narrower elements to lanes.
  static VectorInstruction load_for(const Step& step);
  bool is_constant(int step, uint64_t bits) const;
  template <class Word>
  Operand constant(Word word_of_lane) {
    Words words{};
    for (int lane = 0; lane < lanes_; ++lane) words[lane] = word_of_lane(lane);
    return code_.constant(words);
  }

  Assembler code_;
  const int lanes_, scratch_, second_scratch_;

 private:
  // An operand for the first vector of a slot, and the distance to the next, in registers or bytes.
  struct Slot {
    Operand first;
    int64_t step = 0;

    Operand operator[](int vector) const {
      return first.is_register() ? Operand::in(first.base + static_cast<int>(step) * vector)
                                 : first.plus(step * vector);
    }
  };

  void write_row();
  void write_sweep(Sweep sweep);
  void write_prefetches();
  void write_operation(const Operation& operation);
  void write_call(const Step& step);
  void read(const Step& step, int to, Operand memory);
  void write(const Step& step, Operand from, Operand memory);
  // `base` is a register that the address may use.
  Slot operand_at(Location location, Gpr base);
  Slot memory_of(const Step& transfer, Gpr base);

  // These three are in arithmetic.cpp.
  void compute(const Step& step, int to, const Operands& from);
  void mul_add(bool is_double, int to, Operand a, Operand b, Operand c);
  void convert_width(const Step& step, int to, Operand a, Operand b);

  const Formula& formula_;
  const int64_t vector_bytes_, vectors_start_;
  Allocator allocator_;
  Sweep sweep_ = {Level::kOnce};
};

}  // namespace markstep::jit::x86
