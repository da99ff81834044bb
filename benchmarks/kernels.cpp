// Times kernels against this machine's measured peaks, and products against ATen's.
//
//   markstep_kernel_bench [text that a row's name must contain]
#include <algorithm>
#include <cstdio>
#include <cstring>
#include <functional>

#include "backends/cpu/emit/library_contractions.h"
#include "backends/cpu/instruction_set.h"
#include "backends/cpu/run/peaks.h"
#include "backends/cpu/target.h"
#include "runtime/host.h"

namespace markstep {
namespace {

using kernels::Direction;
using kernels::LoopSpec;
using Work = std::function<void()>;

class Array {
 public:
  explicit Array(int64_t count) : memory_(allocate(4 * count)) {
    std::fill_n(floats(), count, 0.5F);
  }
  float* floats() const { return reinterpret_cast<float*>(bytes()); }
  std::byte* bytes() const { return memory_.get(); }

 private:
  Memory memory_;
};

class Bench {
 public:
  explicit Bench(std::string filter) : filter_(std::move(filter)) {
    std::puts(
        text("{}, {} threads. Peaks: {:.0f} GFLOP/s, {:.1f} GB/s.\n{:58} {:>9} {:>16} {:>8} {:>8}",
             kernels_.instruction_set, threads_, peaks_.flops / 1e9, peaks_.bytes / 1e9, "kernel",
             "ms", "rate", "of peak", "x ATen")
            .c_str());
  }

  void matmul(int64_t rows, int64_t depth, int64_t columns, bool a_is_turned = false) {
    const kernels::MatmulSpec spec{1,
                                   rows,
                                   columns,
                                   depth,
                                   {0, a_is_turned ? 1 : depth, a_is_turned ? rows : 1},
                                   {0, columns, 1},
                                   partitioner_};
    product(text("matmul {}x{}{} by {}", rows, depth, a_is_turned ? " turned" : "", columns),
            *kernels_.matmul(spec), *cpu::library_contraction(spec),
            {rows * depth, depth * columns, rows * columns}, rows * depth * columns);
  }

  // Multiplications by padding count as work, as is usual, so a rate can pass the peak.
  void convolution(int64_t batch, int64_t side, int64_t in, int64_t out, int64_t size,
                   int64_t stride = 1, int64_t groups = 1) {
    const Window window{size, stride, size / 2};
    const int64_t each = in / groups, stops = window.stops(side);
    kernels::ConvolutionSpec spec{Direction::kForward,
                                  batch,
                                  {side, side, in},
                                  {stops, stops, out},
                                  window,
                                  window,
                                  groups,
                                  {size * size * each, 1, size * each, each},
                                  partitioner_};
    const int64_t image = batch * spec.input.elements(), result = batch * spec.result.elements();
    const int64_t filter = out * spec.taps() * each;
    const auto time = [&](Direction direction, const char* name, std::array<int64_t, 3> counts) {
      spec.direction = direction;
      product(
          text("conv {} {}x{}^2 {}>{} k{}s{}g{}", name, batch, side, in, out, size, stride, groups),
          *kernels_.convolution(spec), *cpu::library_contraction(spec), counts,
          result * spec.taps() * each);
    };
    time(Direction::kForward, "forward", {image, filter, result});
    time(Direction::kInputGrad, "to image", {result, filter, image});
    time(Direction::kFilterGrad, "to filter", {result, image, filter});
  }

  void loops(int64_t channels, int64_t elements = kStreamed) {
    using Kind = LoopSpec::Result::Kind;
    const int64_t rows = elements / channels;
    const LoopSpec::Array dense{DType::kF32, {channels, 1}}, each_channel{DType::kF32, {0, 1}};
    loop(text("loop: moments, {}x{}", rows, channels), 4,
         {{rows, channels},
          {dense, each_channel, each_channel},
          {load(0)},
          {{Kind::kMoments, 0, 1}}});
    loop(text("loop: normalise and relu, {}x{}", rows, channels), 8,
         {{rows, channels},
          {dense, each_channel, each_channel, {DType::kF32, {0, 0}}, dense},
          {load(0), load(1), load(2), load(3), apply(Function::kSub, {0, 1}),
           apply(Function::kMulAdd, {4, 2, 1}), apply(Function::kMaximum, {5, 3})},
          {{Kind::kStore, 6, 4}}});
    loop(text("loop: sum of normalised silu, {}x{}", rows, channels), 4,
         {{rows, channels},
          {dense, each_channel, each_channel, each_channel},
          {load(0), load(1), load(2), apply(Function::kSub, {0, 1}),
           apply(Function::kMulAdd, {3, 2, 1}), apply(Function::kSigmoid, {4}),
           apply(Function::kMul, {4, 5})},
          {{Kind::kSum, 6, 3}}});
  }

  void max_pool(int64_t batch, int64_t side, int64_t channels) {
    const Window window{3, 2, 1};
    const kernels::PoolSpec spec{
        batch, {side, side, channels}, {side / 2, side / 2, channels}, window, window};
    const int64_t in = batch * spec.image.elements(), out = batch * spec.pooled.elements();
    const Array image(in), pooled(out), places(out);
    stream(text("max pool {}x{}^2 {} k3s2", batch, side, channels), 4 * in + 8 * out, [&] {
      kernels_.max_pool(spec, image.floats(), pooled.floats(),
                        reinterpret_cast<int32_t*>(places.bytes()), workers_);
    });
  }

 private:
  // Well beyond any cache.
  static constexpr int64_t kStreamed = int64_t{1} << 26;

  static LoopSpec::Value load(int operand) {
    return {LoopSpec::Value::Kind::kLoad, DType::kF32, {operand}};
  }
  static LoopSpec::Value apply(Function function, c10::SmallVector<int, 3> arguments) {
    return {LoopSpec::Value::Kind::kApply, DType::kF32, std::move(arguments), function};
  }

  bool is_wanted(const std::string& name) const { return name.find(filter_) != std::string::npos; }

  static void report(const std::string& name, double seconds, double amount, const char* unit,
                     double peak, const std::string& ratio) {
    std::puts(text("{:58} {:9.3f} {:8.1f} {:7} {:7.0f}% {:>8}", name, 1e3 * seconds,
                   amount / seconds / 1e9, unit, 100 * amount / seconds / peak, ratio)
                  .c_str());
  }

  void product(const std::string& name, const kernels::Contraction& ours,
               const kernels::Contraction& atens, std::array<int64_t, 3> counts,
               int64_t multiplications) {
    if (!is_wanted(name)) return;
    const Array a(counts[0]), b(counts[1]), result(counts[2]);
    const auto time = [&](const kernels::Contraction& each) {
      return cpu::best_seconds(
          [&] { each.run({{a.floats()}, b.floats(), result.floats()}, workers_); });
    };
    const double seconds = time(ours);
    report(name, seconds, 2.0 * static_cast<double>(multiplications), "GFLOP/s", peaks_.flops,
           text("{:.2f}", time(atens) / seconds));
  }

  void stream(const std::string& name, int64_t bytes, const Work& work) {
    if (is_wanted(name))
      report(name, cpu::best_seconds(work), static_cast<double>(bytes), "GB/s", peaks_.bytes, "");
  }

  void loop(const std::string& name, int64_t bytes_each, LoopSpec spec) {
    if (!is_wanted(name)) return;
    spec.threads = threads_;
    std::vector<Array> arrays;
    std::vector<std::byte*> addresses;
    addresses.reserve(spec.operands.size());
    for (const LoopSpec::Array& operand : spec.operands) {
      addresses.push_back(
          arrays
              .emplace_back(operand.strides[0] == 0 ? spec.shape[1] : spec.shape[0] * spec.shape[1])
              .bytes());
    }
    for (const bool is_compiled : {true, false}) {
      spec.allows_machine_code = is_compiled;
      const auto built = kernels_.loop(spec);
      stream(is_compiled ? name : name + ", interpreted",
             bytes_each * spec.shape[0] * spec.shape[1],
             [&] { built->run(addresses.data(), workers_); });
    }
  }

  std::string filter_;
  const kernels::Kernels& kernels_ = cpu::chosen_kernels();
  int threads_ = host_threads();
  kernels::Partitioner partitioner_ = cpu::partitioner_of(cpu::host_target(threads_));
  ThreadPool workers_{threads_};
  cpu::Peaks peaks_ = cpu::measure_peaks(threads_);
};

}  // namespace
}  // namespace markstep

int main(int count, char** arguments) {
  markstep::Bench bench(count > 1 ? arguments[1] : "");
  bench.matmul(2048, 256, 1024);
  bench.matmul(1024, 2048, 256, true);
  bench.matmul(1024, 1024, 1024);
  bench.matmul(64, 128, 128);
  bench.matmul(1, 16384, 3072);
  bench.matmul(4, 65536, 768);
  bench.convolution(64, 32, 64, 64, 3);
  bench.convolution(64, 16, 128, 128, 3);
  bench.convolution(64, 8, 256, 256, 3);
  bench.convolution(64, 4, 512, 512, 3);
  bench.convolution(16, 56, 128, 128, 3, 2);
  bench.convolution(16, 56, 64, 256, 1);
  bench.convolution(16, 224, 3, 64, 7, 2);
  bench.convolution(128, 12, 10, 20, 5);
  bench.convolution(16, 28, 240, 240, 5, 1, 240);
  bench.convolution(16, 28, 128, 128, 3, 1, 32);
  bench.convolution(16, 28, 128, 128, 3, 1, 64);
  bench.loops(24);
  bench.loops(256);
  bench.loops(96, 1 << 20);
  bench.max_pool(16, 112, 64);
}
