#include "backends/cpu/jit/translate.h"

#include <algorithm>
#include <tuple>

namespace markstep::jit {
namespace {

using kernels::LoopSpec;

class Translator {
 public:
  Translator(const Source& source, Int64Support support)
      : source_(source), spec_(source.spec), support_(support), streams_(spec_.values.size()) {}

  Formula run() {
    for (const LoopSpec::Value& value : spec_.values)
      values_.push_back(value.kind == LoopSpec::Value::Kind::kLoad ? load(value) : compute(value));
    const auto first_for_results = static_cast<int>(steps_.all().size());
    for (const LoopSpec::Result& result : spec_.results) {
      if (result.kind == LoopSpec::Result::Kind::kStore) {
        store(values_[result.value], add_stream(result.operand, true), result.overwrites);
      } else {
        formula_.reduced.push_back(stream_to_reduce(result.value));
      }
    }
    order_steps(first_for_results);
    return std::move(formula_);
  }

 private:
  struct Store {
    int step;
    int overwritten;  // A stream, or -1.
  };

  int add_stream(int operand, bool is_written) {
    const Access access =
        operand == Stream::kForReduction ? Access::kTile : source_.accesses[operand];
    formula_.streams.push_back({operand, access, is_written});
    return static_cast<int>(formula_.streams.size()) - 1;
  }

  // Below the level of elements, a read repeats one element, so all its parts are the same.
  Parts read(Step step) {
    Parts parts;
    for (int part = 0; part < part_count(step.element_bytes); ++part) {
      step.part = part;
      parts[part] = part == 0 || step.level == Level::kEachElement ? Term(steps_, step) : parts[0];
    }
    return parts;
  }

  Value load(const LoopSpec::Value& value) {
    const int stream = streams_[values_.size()] = add_stream(value.arguments[0], false);
    return decode(read({.opcode = Opcode::kLoad,
                        .detail = static_cast<uint64_t>(stream),
                        .element_bytes = static_cast<uint8_t>(size_of(value.dtype)),
                        .level = level_of(formula_.streams[stream].access)}),
                  value.dtype);
  }

  Value compute(const LoopSpec::Value& value) {
    std::vector<Value> arguments;
    arguments.reserve(value.arguments.size());
    for (const int argument : value.arguments) arguments.push_back(values_[argument]);
    const std::optional<Value> result =
        value.kind == LoopSpec::Value::Kind::kCast
            ? cast(arguments[0], value.dtype, support_)
            : apply(value.function, value.dtype, arguments, support_);
    return result ? *result : call(value, arguments);
  }

  Value call(const LoopSpec::Value& value, std::span<const Value> arguments) {
    Level level = Level::kOnce;
    for (const Value& argument : arguments) level = std::max(level, argument.parts[0].level());
    const auto transfer = [&](Opcode opcode, size_t buffer, DType dtype) {
      return Step{.opcode = opcode,
                  .detail = buffer,
                  .element_bytes = static_cast<uint8_t>(kernels::held_bytes(dtype)),
                  .level = level};
    };
    for (size_t at = 0; at < arguments.size(); ++at) {
      Step pass = transfer(Opcode::kPass, at, arguments[at].dtype);
      for (int part = 0; part < arguments[at].held_parts(); ++part) {
        pass.part = static_cast<uint8_t>(part);
        record(pass, {arguments[at].parts[part]});
      }
    }
    steps_.add({.opcode = Opcode::kCall, .detail = formula_.calls.size(), .level = level});
    formula_.calls.push_back(source_.instruction_for(spec_, value));
    return {value.dtype, read(transfer(Opcode::kReceive, kResultBuffer, value.dtype))};
  }

  void store(const Value& value, int stream, int overwrites) {
    Step step{.opcode = Opcode::kStore,
              .detail = static_cast<uint64_t>(stream),
              .element_bytes = static_cast<uint8_t>(size_of(value.dtype)),
              .level = Level::kEachElement};
    const Parts parts = encode(value);
    for (int index = 0; index < part_count(step.element_bytes); ++index) {
      step.part = static_cast<uint8_t>(index);
      Term part = parts[index];
      // No store reads a load itself, so that stores need not wait for each other.
      if (steps_[part.index()].opcode == Opcode::kLoad)
        part = record(Opcode::kCopy, Lane::kI32, {part});
      stores_.push_back({record(step, {part}).index(), overwrites < 0 ? -1 : streams_[overwrites]});
    }
  }

  int stream_to_reduce(int value) {
    const bool lies_in_memory =
        spec_.values[value].kind == LoopSpec::Value::Kind::kLoad &&
        spec_.values[value].dtype == DType::kF32 &&
        formula_.streams[streams_[value]].access >= Access::kTile &&
        std::ranges::count(spec_.results, value, &LoopSpec::Result::overwrites) == 0;
    if (lies_in_memory) return streams_[value];
    const int stream = add_stream(Stream::kForReduction, true);
    store({DType::kF32, values_[value].parts}, stream, -1);
    return stream;
  }

  std::vector<bool> live_steps() const {
    std::vector<bool> is_live(steps_.all().size());
    for (auto index = static_cast<int>(is_live.size()); index-- > 0;) {
      if (!steps_[index].has_result()) is_live[index] = true;
      for (const int argument : steps_[index].arguments) {
        if (argument != kNoStep && is_live[index]) is_live[argument] = true;
      }
    }
    return is_live;
  }

  // Drops dead steps. The steps that convert and store results were recorded last, and each moves
  // up to just after its arguments, to free their registers. A store also waits for the last read
  // of what it overwrites.
  void order_steps(int first_for_results) {
    const std::vector<bool> is_live = live_steps();
    const auto count = static_cast<int>(is_live.size());
    std::vector<int> after(count), last_read(formula_.streams.size());
    for (int index = 0; index < count; ++index) {
      after[index] = index < first_for_results ? index : 0;
      if (!is_live[index]) continue;
      for (const int argument : steps_[index].arguments) {
        if (argument != kNoStep) after[index] = std::max(after[index], after[argument]);
      }
      for (const int argument : steps_[index].arguments) {
        if (argument == kNoStep || steps_[argument].opcode != Opcode::kLoad) continue;
        int& last = last_read[steps_[argument].detail];
        last = std::max(last, after[index]);
      }
    }
    for (const auto [step, overwritten] : stores_) {
      if (overwritten >= 0) after[step] = std::max(after[step], last_read[overwritten]);
    }
    std::vector<int> order, place(count);
    for (int index = 0; index < count; ++index) {
      if (is_live[index]) order.push_back(index);
    }
    std::ranges::sort(order, {}, [&](int index) {
      return std::tuple(after[index], steps_[index].opcode == Opcode::kStore, index);
    });
    for (const int index : order) {
      place[index] = static_cast<int>(formula_.steps.size());
      for (int& argument : formula_.steps.emplace_back(steps_[index]).arguments) {
        if (argument != kNoStep) argument = place[argument];
      }
    }
  }

  const Source& source_;
  const LoopSpec& spec_;
  Int64Support support_;
  Formula formula_;
  StepList steps_;
  std::vector<Value> values_;
  std::vector<int> streams_;  // Of each load.
  std::vector<Store> stores_;
};

}  // namespace

Formula translate(const Source& source, Int64Support support) {
  return Translator(source, support).run();
}

}  // namespace markstep::jit
