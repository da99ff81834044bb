#include "backends/cpu/emit/mkl_fft.h"

#include <cmath>
#include <new>

#include "backends/cpu/emit/aten_kernel.h"
#include "runtime/host.h"

namespace markstep::cpu {
namespace {

// PyTorch exports MKL's functions without its headers. These are the numbers in `mkl_dfti.h`.
enum Setting : int {  // NOLINT(performance-enum-size): MKL's type.
  kForwardScale = 4,
  kBackwardScale = 5,
  kTransformCount = 7,
  kHalfSpectrumStorage = 10,
  kPlacement = 11,
  kInputStrides = 12,
  kOutputStrides = 13,
  kInputDistance = 14,
  kOutputDistance = 15,
  kThreadLimit = 27,
};
constexpr int kComplexDomain = 32, kRealDomain = 33, kAsComplexNumbers = 39, kOutOfPlace = 44;

// One of MKL's functions. Each returns 0 for success.
template <class Signature>
struct Routine {
  explicit Routine(const char* name) : call(reinterpret_cast<Signature*>(torch_symbol(name))) {}
  Signature* call;
};

struct Mkl {
  using Create = Routine<int64_t(void**, int, ...)>;
  using CreateWithRank = Routine<int64_t(void**, int, int64_t, ...)>;
  using Compute = Routine<int64_t(void*, void*, ...)>;

  static const Mkl& get() {
    static const Mkl kMkl;
    return kMkl;
  }

  bool is_present() const {
    return single_1d.call && double_1d.call && single_nd.call && double_nd.call && set.call &&
           commit.call && forward.call && backward.call && free.call;
  }

  Create single_1d{"DftiCreateDescriptor_s_1d"}, double_1d{"DftiCreateDescriptor_d_1d"};
  CreateWithRank single_nd{"DftiCreateDescriptor_s_md"}, double_nd{"DftiCreateDescriptor_d_md"};
  Routine<int64_t(void*, int, ...)> set{"DftiSetValue"};
  Routine<int64_t(void*)> commit{"DftiCommitDescriptor"};
  Compute forward{"DftiComputeForward"}, backward{"DftiComputeBackward"};
  Routine<int64_t(void**)> free{"DftiFreeDescriptor"};
};

// Where a batch of signals lies, in elements.
struct Spacing {
  static Spacing dense(const Dims& shape) { return {row_major_strides(shape), product(shape)}; }

  Dims strides;
  int64_t distance;  // From one signal to the next.
};

struct SignalBatch {
  Fft::Kind kind;
  bool is_double;
  Dims lengths;
  int64_t count;
  Spacing input, result;
  double scale = 1;
};

// A planned batch of transforms. It runs on the calling thread, and many may call it at once.
class Transform {
 public:
  static std::optional<Transform> plan(const SignalBatch& batch) {
    const Mkl& mkl = Mkl::get();
    const bool is_real = batch.kind == Fft::kFromReal || batch.kind == Fft::kToReal;
    const int domain = is_real ? kRealDomain : kComplexDomain;
    const Dims& lengths = batch.lengths;
    void* handle = nullptr;
    const int64_t status =
        lengths.rank() == 1
            ? (batch.is_double ? mkl.double_1d : mkl.single_1d).call(&handle, domain, lengths[0])
            : (batch.is_double ? mkl.double_nd : mkl.single_nd)
                  .call(&handle, domain, lengths.rank(), lengths.data());
    if (status != 0) return std::nullopt;
    Transform made(handle, batch.kind == Fft::kForward || batch.kind == Fft::kFromReal);
    const auto set = [&](Setting setting, auto value) {
      return mkl.set.call(handle, setting, value) == 0;
    };
    const auto set_strides = [&](Setting setting, const Dims& strides) {
      Dims after_offset{0};
      after_offset.append(strides);
      return set(setting, after_offset.data());
    };
    const bool is_planned = set(kPlacement, kOutOfPlace) && set(kThreadLimit, int64_t{1}) &&
                            set(kTransformCount, batch.count) &&
                            set(kInputDistance, batch.input.distance) &&
                            set(kOutputDistance, batch.result.distance) &&
                            set_strides(kInputStrides, batch.input.strides) &&
                            set_strides(kOutputStrides, batch.result.strides) &&
                            (!is_real || set(kHalfSpectrumStorage, kAsComplexNumbers)) &&
                            set(made.is_forward_ ? kForwardScale : kBackwardScale, batch.scale) &&
                            mkl.commit.call(handle) == 0;
    return is_planned ? std::optional(std::move(made)) : std::nullopt;
  }

  void run(void* input, void* result) const {
    const Mkl::Compute& compute = is_forward_ ? Mkl::get().forward : Mkl::get().backward;
    // After a plan has succeeded, only MKL's own workspace can be missing.
    if (compute.call(handle_.get(), input, result) != 0) throw std::bad_alloc();
  }

 private:
  Transform(void* handle, bool is_forward)
      : handle_(handle, [](void* each) { Mkl::get().free.call(&each); }), is_forward_(is_forward) {}

  std::shared_ptr<void> handle_;
  bool is_forward_;
};

// The transforms that one task runs, on so many signals.
struct Slice {
  void run(std::byte* input, std::byte* result, Scratch& scratch) const {
    if (!leading_axes) return last.run(input, result);
    const Scratch::Frame frame(scratch);
    auto* halfway = scratch.take<std::byte>(input_bytes);
    leading_axes->run(input, halfway);
    last.run(halfway, result);
  }

  // On several axes, MKL's transform to real numbers assumes a symmetry that a spectrum may lack.
  // PyTorch's takes the leading axes as complex ones first.
  std::optional<Transform> leading_axes;
  Transform last;
  int64_t input_bytes;
};

class Signals {
 public:
  Signals(const Fft& op, const Site& site)
      : op_(op),
        input_{site.type(0).dtype, reordered(site.type(0).shape, op.axes)},
        result_{site.result().dtype, reordered(site.result().shape, op.axes)} {}

  const Type& input() const { return input_; }
  const Type& result() const { return result_; }
  bool needs_two_stages() const { return op_.kind == Fft::kToReal && input_.rank() > 1; }

  // With two stages, `count` is 1.
  std::optional<Slice> plan(int64_t count) const {
    const Dims& lengths = op_.kind == Fft::kToReal ? result_.shape : input_.shape;
    const auto length = static_cast<double>(product(lengths));
    SignalBatch batch{op_.kind,
                      real_dtype(input_.dtype) == DType::kF64,
                      lengths,
                      count,
                      Spacing::dense(input_.shape),
                      Spacing::dense(result_.shape)};
    if (op_.normalisation != Fft::kNone)
      batch.scale = 1 / (op_.normalisation == Fft::kByN ? length : std::sqrt(length));
    std::optional<Transform> leading_axes;
    if (needs_two_stages()) {
      Dims leading = lengths;
      leading.pop_back();
      Spacing columns{batch.input.strides, 1};
      columns.strides.pop_back();
      const int64_t width = input_.shape.back();
      leading_axes =
          Transform::plan({Fft::kInverse, batch.is_double, leading, width, columns, columns});
      if (!leading_axes) return std::nullopt;
      batch.lengths = {lengths.back()};
      batch.count = product(leading);
      batch.input = Spacing::dense({width});
      batch.result = Spacing::dense(batch.lengths);
    }
    const std::optional<Transform> last = Transform::plan(batch);
    if (!last) return std::nullopt;
    return Slice{leading_axes, *last, input_.bytes()};
  }

 private:
  const Fft& op_;
  Type input_, result_;  // Of one signal.
};

}  // namespace

Kernel mkl_fft_kernel(const Fft& op, const Site& site) {
  const Signals signals(op, site);
  const int64_t input_width = signals.input().shape.back();
  if (!Mkl::get().is_present() || site.result().numel() == 0 || site.type(0).numel() == 0 ||
      (op.kind == Fft::kFromReal && op.length != input_width / 2 + 1) ||
      (op.kind == Fft::kToReal && input_width < op.length / 2 + 1)) {
    return {};
  }
  const int64_t count = site.result().numel() / signals.result().numel();
  const int64_t threads = aten_threads(site);
  if (count < threads) return {};
  const int64_t input_bytes = signals.input().bytes(), result_bytes = signals.result().bytes();
  // A task's operands fit in half of L2, if that leaves it at least one signal.
  const int64_t fitting = site.partitioner().caches.l2 / 2 / (input_bytes + result_bytes);
  const int64_t per_task = std::clamp<int64_t>(fitting, 1, ceil_div(count, threads));
  const int64_t per_call = signals.needs_two_stages() ? 1 : per_task;
  const auto whole = signals.plan(per_call);
  const auto rest = count % per_call == 0 ? whole : signals.plan(count % per_call);
  if (!whole || !rest) return {};
  return [=, whole = *whole, rest = *rest](kernels::Addresses at, ThreadPool& workers) {
    workers.run(ceil_div(count, per_task), [&](int64_t task, Scratch& scratch) {
      const int64_t end = std::min(count, (task + 1) * per_task);
      for (int64_t first = task * per_task; first < end; first += per_call) {
        const Slice& slice = first + per_call <= end ? whole : rest;
        slice.run(static_cast<std::byte*>(at[0]) + first * input_bytes,
                  static_cast<std::byte*>(at[1]) + first * result_bytes, scratch);
      }
    });
  };
}

}  // namespace markstep::cpu
