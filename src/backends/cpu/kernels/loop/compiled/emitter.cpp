// Each step is done on a few vectors in turn, so that their chains of latency overlap. A value
// therefore takes a slot of that many registers. When slots run out, the value that is needed
// last goes to the stack, and is an operand from there.
#include "backends/cpu/kernels/loop/compiled/emitter.h"

#include <map>

#include "backends/cpu/kernels/loop/compiled/assembler.h"

namespace markstep::kernels::compiled {
namespace {

constexpr int kVectorsAtOnce = 4, kSpare = 15, kNone = -1;
// The hardware is slow to pick up the short streams of a prologue or an epilogue.
constexpr int64_t kPrefetchBytes = 1024;
constexpr int64_t kVectorBytes = 4 * kVectorFloats;
// The first four are the arguments of an `Entry`.
constexpr Gpr kStreams = kRdi, kRowSteps = kRsi, kRowsLeft = kRdx, kColumns = kRcx, kColumn = kR8;
constexpr std::array kBases = {kRax, kR9, kR10};

struct Encoding {
  VectorOp op;
  bool commutes = false;
};

Encoding encoding(Opcode opcode) {
  switch (opcode) {
    case Opcode::kSqrt:
      return {{0, 1, 0x51}};
    case Opcode::kRound:
      return {{1, 3, 0x08}};
    case Opcode::kAdd:
      return {{0, 1, 0x58}, true};
    case Opcode::kSubtract:
      return {{0, 1, 0x5c}};
    case Opcode::kMultiply:
      return {{0, 1, 0x59}, true};
    case Opcode::kDivide:
      return {{0, 1, 0x5e}};
    case Opcode::kLesser:
      return {{0, 1, 0x5d}};
    case Opcode::kGreater:
      return {{0, 1, 0x5f}};
    case Opcode::kAnd:
      return {{0, 1, 0x54}, true};
    case Opcode::kOr:
      return {{0, 1, 0x56}, true};
    case Opcode::kXor:
      return {{0, 1, 0x57}, true};
    case Opcode::kAddBits:
      return {{1, 1, 0xfe}, true};
    case Opcode::kSubtractBits:
      return {{1, 1, 0xfa}};
    case Opcode::kGreaterBits:
      return {{1, 1, 0x66}};
    case Opcode::kShiftLeft:
      return {{1, 2, 0x47}};
    case Opcode::kShiftRight:
      return {{1, 2, 0x46}};
    default:
      return {{0, 1, 0xc2}};  // A comparison.
  }
}

class Emitter {
 public:
  explicit Emitter(const Formula& formula) : formula_(formula), readers_(formula.steps.size()) {
    for (int index = 0; index < std::ssize(formula.steps); ++index) {
      for (const int argument : formula.steps[index].arguments) {
        if (argument != kNone) readers_[argument].push_back(index);
      }
    }
  }

  MachineCode run() {
    for (const Formula::Step& step : formula_.steps) {
      if (step.opcode != Opcode::kConstant || !constants_.emplace(step.detail, code_.size()).second)
        continue;
      for (int lane = 0; lane < kVectorFloats; ++lane) code_.word(step.detail);
    }
    const int64_t entry = code_.size(), frame = code_.enter();
    spread_scalars(false);
    const int64_t row = code_.size();
    spread_scalars(true);
    code_.integer(IntegerOp::kXor, kColumn, Place::in(kColumn));
    for (vectors_ = kVectorsAtOnce; vectors_ > 0; --vectors_) sweep();
    for (int stream = 0; stream < std::ssize(formula_.streams); ++stream) {
      if (!formula_.streams[stream].steps_between_rows) continue;
      code_.integer(IntegerOp::kMove, kRax, Place::at(kRowSteps, 8 * stream));
      code_.integer(IntegerOp::kAddTo, kRax, Place::at(kStreams, 8 * stream));
    }
    code_.decrement(kRowsLeft);
    code_.jump_back(Condition::kNotZero, row);
    code_.leave();
    code_.set_word(frame, stack_bytes_);
    return {code_.bytes(), entry};
  }

 private:
  // Where the first of a value's vectors is, and how far on the next.
  struct Location {
    Place first;
    int64_t step;

    Place operator[](int vector) const {
      Place place = first;
      place.is_register() ? place.base += vector : place.offset += step * vector;
      return place;
    }
  };

  // Each stream has a vector on the stack, for when it is the same all along a row.
  static Place spread(uint32_t stream) { return Place::at(kRsp, stream * kVectorBytes); }

  void spread_scalars(bool of_one_row) {
    for (uint32_t stream = 0; stream < formula_.streams.size(); ++stream) {
      const Formula::Stream& kind = formula_.streams[stream];
      if (kind.steps_along_row || kind.steps_between_rows != of_one_row) continue;
      code_.integer(IntegerOp::kMove, kRax, Place::at(kStreams, 8 * stream));
      const VectorOp broadcast = kind.element_bytes == 1   ? kBroadcastByte
                                 : kind.element_bytes == 2 ? kBroadcastShort
                                                           : kBroadcast;
      code_.vector(broadcast, kSpare, 0, Place::at(kRax));
      code_.vector(kMoveOut, kSpare, 0, spread(stream));
    }
  }

  // Runs the steps for as long as the row has `vectors_` left.
  void sweep() {
    const int64_t jump = code_.jump_ahead(), top = code_.size();
    slots_.assign(kSpare / vectors_, kNone);
    spilled_.clear();
    stack_used_ = std::ssize(formula_.streams) * kVectorBytes;
    prefetch();
    for (now_ = 0; now_ < std::ssize(formula_.steps); ++now_) emit_step(formula_.steps[now_]);
    stack_bytes_ = std::max(stack_bytes_, stack_used_);
    const Place end = Place::at(kColumn, vectors_ * kVectorFloats);
    code_.integer(IntegerOp::kAddress, kColumn, end);
    code_.land(jump);
    code_.integer(IntegerOp::kAddress, kRax, end);
    code_.integer(IntegerOp::kCompare, kRax, Place::in(kColumns));
    code_.jump_back(Condition::kLessEqual, top);
  }

  void prefetch() {
    for (const Formula::Step& step : formula_.steps) {
      const bool has_stream = step.opcode >= Opcode::kLoad && step.opcode <= Opcode::kStore;
      if (!has_stream || !formula_.streams[step.detail].is_in_far_memory) continue;
      Location ahead = stream_operand(step.detail, kRax);
      ahead.first.offset = kPrefetchBytes;
      for (int i = 0; i < vectors_; i += kAlignment / ahead.step) code_.prefetch(ahead[i]);
    }
  }

  Location stream_operand(uint32_t stream, Gpr base) {
    const unsigned element_bytes = formula_.streams[stream].element_bytes;
    if (!formula_.streams[stream].steps_along_row) return {spread(stream), 0};
    code_.integer(IntegerOp::kMove, base, Place::at(kStreams, 8 * stream));
    return {{Place::Kind::kMemory, base, 0, kColumn, element_bytes}, element_bytes * kVectorFloats};
  }

  Location registers_of(int64_t slot) const { return {Place::in(slot * vectors_), 0}; }

  Location operand(int value, Gpr base) {
    const Formula::Step& step = formula_.steps[value];
    if (const auto slot = std::ranges::find(slots_, value); slot != slots_.end()) {
      return registers_of(slot - slots_.begin());
    }
    if (step.opcode == Opcode::kLoad) return stream_operand(step.detail, base);
    if (step.opcode == Opcode::kConstant)
      return {{Place::Kind::kInCode, 0, constants_.at(step.detail)}, 0};
    return {Place::at(kRsp, spilled_.at(value)), kVectorBytes};
  }

  int next_reader(int value, int from) const {
    if (value == kNone) return INT32_MAX;
    const auto found = std::ranges::lower_bound(readers_[value], from);
    return found == readers_[value].end() ? INT32_MAX : *found;
  }

  // With `reuses`, it may be the slot of an argument that this step is the last to read.
  Location take_slot(int value, bool reuses) {
    const auto wait = [&](int held) {
      const bool is_argument = next_reader(held, now_) == now_;
      const bool ends_here = is_argument && next_reader(held, now_ + 1) == INT32_MAX;
      return reuses && ends_here ? INT64_MAX : next_reader(held, now_);
    };
    const auto slot = std::ranges::max_element(slots_, {}, wait);
    const Location registers = registers_of(slot - slots_.begin());
    if (next_reader(*slot, now_ + 1) != INT32_MAX && spilled_.emplace(*slot, stack_used_).second) {
      for (int i = 0; i < vectors_; ++i, stack_used_ += kVectorBytes) {
        code_.vector(kMoveOut, registers[i].base, 0, Place::at(kRsp, stack_used_));
      }
    }
    *slot = value;
    return registers;
  }

  // The register that holds `place`, which is the spare one if that is memory.
  int held(Place place) {
    if (place.is_register()) return place.base;
    code_.vector(kMove, kSpare, 0, place);
    return kSpare;
  }

  void emit_step(const Formula::Step& step) {
    if (step.opcode == Opcode::kConstant || step.opcode == Opcode::kLoad) return;
    std::array<Location, 3> from{};
    for (size_t at = 0; at < 3 && step.arguments[at] != kNone; ++at)
      from[at] = operand(step.arguments[at], kBases[at]);
    if (step.opcode == Opcode::kStore) return store(step, from[0]);
    if (step.opcode == Opcode::kLoadNarrow) from[0] = stream_operand(step.detail, kBases[0]);
    if (step.opcode == Opcode::kSelect && !from[0].first.is_register()) {
      const Location mask = take_slot(step.arguments[0], false);
      for (int i = 0; i < vectors_; ++i) code_.vector(kMove, mask[i].base, 0, from[0][i]);
      from[0] = mask;
    }
    const Location to = take_slot(now_, true);
    for (int i = 0; i < vectors_; ++i)
      compute(step, to[i].base, from[0][i], from[1][i], from[2][i]);
  }

  void compute(const Formula::Step& step, int to, Place a, Place b, Place c) {
    constexpr uint8_t kQuietly = 8;  // Rounding raises no flag.
    const auto [op, commutes] = encoding(step.opcode);
    switch (step.opcode) {
      case Opcode::kLoadNarrow:
        return code_.vector(a.scale == 1 ? kWidenBytes : kWidenShorts, to, 0, a);
      case Opcode::kSqrt:
        return code_.vector(op, to, 0, a);
      case Opcode::kRound:
        return code_.vector(op, to, 0, a, kQuietly | step.detail);
      case Opcode::kCompare:
        return code_.vector(op, to, held(a), b, step.detail);
      case Opcode::kSelect:
        return code_.vector(kBlend, to, held(c), b, a.base << 4);
      case Opcode::kMulAdd:
        return mul_add(to, a, b, c);
      default:
        if (commutes && !a.is_register()) std::swap(a, b);
        return code_.vector(op, to, held(a), b);
    }
  }

  // The instruction overwrites one of its operands, and only its last may be memory.
  void mul_add(int to, Place a, Place b, Place c) {
    const auto is_target = [&](Place place) { return place.is_register() && place.base == to; };
    if (is_target(b) || (!a.is_register() && b.is_register())) std::swap(a, b);
    if (is_target(a) && !b.is_register() && c.is_register())
      return code_.vector(kMulAddSource, to, c.base, b);
    if (is_target(a)) return code_.vector(kMulAddOther, to, held(b), c);
    if (!is_target(c)) code_.vector(kMove, to, 0, c);
    code_.vector(kMulAddTarget, to, held(a), b);
  }

  void store(const Formula::Step& step, Location from) {
    const Location to = stream_operand(step.detail, kBases[1]);
    for (int i = 0; i < vectors_; ++i) {
      const int value = held(from[i]);
      if (to.first.scale == sizeof(float)) {
        code_.vector(kMoveOut, value, 0, to[i]);
        continue;
      }
      // What is narrowed was computed by the step before, so the spare register is free.
      code_.vector(kExtractHalf, value, 0, Place::in(kSpare), 1);
      code_.vector(kPackToShorts, kSpare, value, Place::in(kSpare));
      if (to.first.scale == 1) code_.vector(kPackToBytes, kSpare, kSpare, Place::in(kSpare));
      code_.vector(to.first.scale == 1 ? kMoveEightBytesOut : kMoveHalfOut, kSpare, 0, to[i]);
    }
  }

  const Formula& formula_;
  std::vector<std::vector<int>> readers_;
  Assembler code_;
  std::map<uint32_t, int64_t> constants_;  // Where each lies in the code.
  int64_t stack_bytes_ = 0;

  // Of the sweep under way.
  int vectors_ = 0, now_ = 0;
  std::vector<int> slots_;
  std::map<int, int64_t> spilled_;
  int64_t stack_used_ = 0;
};

}  // namespace

MachineCode emit(const Formula& formula) { return Emitter(formula).run(); }

}  // namespace markstep::kernels::compiled
