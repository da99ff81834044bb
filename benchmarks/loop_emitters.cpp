// Times fused loops on one thread, with each emitter that this CPU runs and with the interpreter.
// The operands stay in the cache, as those of an epilogue do, so that memory hides no difference.
//
//   markstep_loop_bench [text that a row's name must contain]
#include <algorithm>
#include <cstdio>
#include <ctime>

#include "backends/cpu/instruction_set.h"
#include "support/format.h"

namespace markstep {
namespace {

using kernels::LoopSpec;
using enum DType;
using enum Function;

constexpr int64_t kElements = 16384;

class Recipe {
 public:
  explicit Recipe(int64_t columns) : spec{{kElements / columns, columns}} {}

  int dense(DType dtype = kF32) { return load(dtype, {spec.shape[1], 1}); }
  int transposed() { return load(kF32, {1, spec.shape[0]}); }
  int per_row(DType dtype = kF32) { return load(dtype, {1, 0}); }
  int per_column(DType dtype = kF32) { return load(dtype, {0, 1}); }
  int scalar(DType dtype = kF32) { return load(dtype, {0, 0}); }

  int cast(int value, DType dtype) { return add({LoopSpec::Value::Kind::kCast, dtype, {value}}); }
  int operator()(Function function, std::initializer_list<int> arguments) {
    const DType dtype = result_dtype(function, spec.values[std::rbegin(arguments)[0]].dtype);
    return add({LoopSpec::Value::Kind::kApply, dtype, arguments, function});
  }

  void store(int value) {
    const int operand = add_operand(spec.values[value].dtype, {spec.shape[1], 1});
    spec.results.push_back({LoopSpec::Result::Kind::kStore, value, operand});
  }
  void sum_columns(int value) {
    spec.results.push_back({LoopSpec::Result::Kind::kSum, value, add_operand(kF32, {0, 1})});
  }

  LoopSpec spec;

 private:
  int add_operand(DType dtype, kernels::Sizes strides) {
    spec.operands.push_back({dtype, std::move(strides)});
    return static_cast<int>(spec.operands.size()) - 1;
  }
  int add(LoopSpec::Value value) {
    spec.values.push_back(std::move(value));
    return static_cast<int>(spec.values.size()) - 1;
  }
  int load(DType dtype, kernels::Sizes strides) {
    return add({LoopSpec::Value::Kind::kLoad, dtype, {add_operand(dtype, std::move(strides))}});
  }
};

int normalised(Recipe& r) {
  return r(kMulAdd, {r(kSub, {r.dense(), r.per_column()}), r.per_column(), r.per_column()});
}
int silu(Recipe& r, int x) { return r(kMul, {x, r(kSigmoid, {x})}); }

void normalise_and_relu(Recipe& r) { r.store(r(kMaximum, {normalised(r), r.scalar()})); }
void sum_of_silu(Recipe& r) { r.sum_columns(silu(r, normalised(r))); }
void bias_and_tanh(Recipe& r) { r.store(r(kTanh, {r(kAdd, {r.dense(), r.per_column()})})); }
void softplus(Recipe& r) { r.store(r(kLog1p, {r(kExp, {r.dense()})})); }
void complex_product(Recipe& r) { r.store(r(kMul, {r.dense(kC64), r.dense(kC64)})); }
void add_transposed(Recipe& r) { r.store(r(kAdd, {r.dense(), r.transposed()})); }
void scale_rows(Recipe& r) { r.store(r(kMul, {r.dense(), r.per_row()})); }

void gelu(Recipe& r) {
  const int x = r.dense(), half = r.scalar();
  r.store(r(kMul, {x, r(kMulAdd, {r(kErf, {r(kMul, {x, r.scalar()})}), half, half})}));
}

void gated_silu_in_bfloat16(Recipe& r) {
  const int gate = r.cast(silu(r, r.cast(r.dense(kBF16), kF32)), kBF16);
  r.store(r.cast(r(kMul, {r.cast(gate, kF32), r.cast(r.dense(kBF16), kF32)}), kBF16));
}

void cross_entropy_gradient(Recipe& r) {
  const int chance = r(kExp, {r(kSub, {r.dense(), r.per_row()})});
  const int is_target = r(kEqual, {r.per_column(kI64), r.per_row(kI64)});
  r.store(r(kMul, {r(kSub, {chance, r.cast(is_target, kF32)}), r.per_row()}));
}

void dropout(Recipe& r) {
  r.store(r(kWhere, {r.dense(kBool), r(kMul, {r.dense(), r.scalar()}), r.dense()}));
}

void adam(Recipe& r) {
  const int gradient = r.dense(), old_mean = r.dense();
  const int mean = r(kMulAdd, {r(kSub, {gradient, old_mean}), r.scalar(), old_mean});
  const int square = r(kMulAdd, {r(kMul, {gradient, gradient}), r.scalar(), r.dense()});
  const int rate = r.cast(r(kPow, {r.scalar(kF64), r.scalar(kF64)}), kF32);
  const int update = r(kDiv, {mean, r(kAdd, {r(kSqrt, {square}), r.scalar()})});
  for (const int result : {mean, square, r(kMulAdd, {update, rate, r.dense()})}) r.store(result);
}

struct Row {
  const char* name;
  int64_t columns;
  void (*write)(Recipe&);
};

constexpr Row kRows[] = {{"normalise and relu", 256, normalise_and_relu},
                         {"normalise and relu", 40, normalise_and_relu},
                         {"normalise and relu", 24, normalise_and_relu},
                         {"normalise and relu", 10, normalise_and_relu},
                         {"sum of normalised silu", 96, sum_of_silu},
                         {"bias and tanh", 128, bias_and_tanh},
                         {"gelu", 1024, gelu},
                         {"gelu", 77, gelu},
                         {"gated silu in bfloat16", 512, gated_silu_in_bfloat16},
                         {"cross-entropy's gradient", 1000, cross_entropy_gradient},
                         {"dropout", 256, dropout},
                         {"adam with a float64 rate", kElements, adam},
                         {"softplus, which calls log1p", 1024, softplus},
                         {"complex product", 1024, complex_product},
                         {"add transposed", 128, add_transposed},
                         {"scale rows", 3, scale_rows}};

// The thread's own time, so that other load on the machine matters less.
double thread_nanoseconds() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return 1e9 * static_cast<double>(now.tv_sec) + static_cast<double>(now.tv_nsec);
}

// The loops take turns, so that a change in the machine's speed falls on all of them.
std::array<double, 3> nanoseconds_each(const std::array<std::unique_ptr<kernels::Loop>, 3>& loops,
                                       kernels::Addresses operands) {
  constexpr int kTrials = 40, kRuns = 20;
  static ThreadPool workers(1);
  std::array best = {1e18, 1e18, 1e18};
  for (int trial = 0; trial < kTrials; ++trial) {
    for (size_t at = 0; at < loops.size(); ++at) {
      const double start = thread_nanoseconds();
      for (int run = 0; run < kRuns; ++run) loops[at]->run(operands, workers);
      best[at] = std::min(best[at], (thread_nanoseconds() - start) / kRuns / kElements);
    }
  }
  return best;
}

void time_row(const Row& row, const kernels::Kernels& avx2, const kernels::Kernels& best) {
  Recipe recipe(row.columns);
  row.write(recipe);
  std::vector<Memory> arrays;
  std::vector<std::byte*> addresses;
  addresses.reserve(recipe.spec.operands.size());
  for (const LoopSpec::Array& operand : recipe.spec.operands) {
    const int64_t bytes = kElements * size_of(operand.dtype);
    addresses.push_back(arrays.emplace_back(allocate(bytes)).get());
    // These bytes make a modest, normal number of every dtype of floats.
    std::fill_n(addresses.back(), bytes, std::byte{0x3f});
  }
  LoopSpec interpreted = recipe.spec;
  interpreted.allows_machine_code = false;
  const auto [plain, narrow, wide] = nanoseconds_each(
      {best.loop(interpreted), avx2.loop(recipe.spec), best.loop(recipe.spec)}, addresses.data());
  std::puts(text("{:30} {:7} {:12.3f} {:8.3f} {:8.3f} {:9.2f}", row.name, row.columns, plain,
                 narrow, wide, narrow / wide)
                .c_str());
}

}  // namespace
}  // namespace markstep

int main(int count, char** arguments) {
  using namespace markstep;
  const std::string best = cpu::supported_instruction_sets().back();
  if (best == "baseline") return std::puts("This CPU runs no emitter's code."), 1;
  std::puts(text("Nanoseconds for each element.\n{:30} {:>7} {:>12} {:>8} {:>8} {:>9}", "loop",
                 "columns", "interpreted", "avx2", best, "speed-up")
                .c_str());
  for (const Row& row : kRows) {
    if (std::string_view(row.name).find(count > 1 ? arguments[1] : "") != std::string_view::npos)
      time_row(row, cpu::load_kernels("avx2"), cpu::load_kernels(best));
  }
}
