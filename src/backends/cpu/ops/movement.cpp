#include "ir/ops/movement.h"

#include <numeric>

#include "backends/cpu/emit/strided_copy.h"

namespace markstep::cpu {
namespace {

using kernels::Addresses;

struct FollowsInputs {
  static Layout arrange(const auto& /*op*/, LayoutRequest& node) {
    return node.follow_inputs(node.result_shape());
  }
};

// For the dtypes that a loop cannot hold.
struct PlainCopy {
  static Kernel kernel(const Copy& /*op*/, const Site& site) {
    const StridedCopy move(site);
    return [move](Addresses at, ThreadPool& workers) { move(at[0], at[1], workers); };
  }
};

struct Updating : FollowsInputs {
  static std::vector<int> overwrites(const auto& /*op*/) { return {0}; }

  template <class View>
  static Kernel kernel(const Update<View>& op, const Site& site) {
    const size_t update = site.input_count() - 1;
    // The view of the result, with its shifts naming operands.
    std::vector<ValueId> operands(update);
    std::iota(operands.begin(), operands.end(), 0);
    Access part{kNoValue, site.result().strides()};
    op.part.view(site.result(), operands, part);

    const StridedCopy keep(site);
    const StridedCopy change(site, site.type(update), site.strides(update), part.strides);
    const int64_t bytes = size_of(site.result().dtype);
    return [=](Addresses at, ThreadPool& workers) {
      std::byte* to = at[update + 1];
      keep(at[0], to, workers);
      for (const auto [count, stride] : part.shifts) to += *as<int64_t>(at[count]) * stride * bytes;
      change(at[update], to, workers);
    };
  }
};

struct Joining : FollowsInputs {
  static Kernel kernel(const Concat& op, const Site& site) {
    const Dims strides = site.result().strides();
    std::vector<std::pair<StridedCopy, int64_t>> parts;
    int64_t offset = 0;
    for (size_t input = 0; input < site.input_count(); ++input) {
      const Type& type = site.type(input);
      parts.emplace_back(StridedCopy(site, type, site.strides(input), strides), offset);
      offset += type.shape[op.axis] * strides[op.axis] * size_of(type.dtype);
    }
    // Many small parts, as in a `stack` over time, are better shared out than each one split.
    int64_t largest = 0;
    for (size_t input = 0; input < site.input_count(); ++input)
      largest = std::max(largest, site.type(input).numel());
    const int64_t count = site.result().numel();
    // Along the innermost axis, threads that wrote neighbouring parts would share cache lines.
    const bool shares_parts = 2 * largest * site.threads <= count &&
                              strides[op.axis] * size_of(site.result().dtype) >= kAlignment;
    return [parts, count, shares_parts](Addresses at, ThreadPool& workers) {
      const auto copy_parts = [&](int64_t first, int64_t last, ThreadPool& pool) {
        for (; first < last; ++first)
          parts[first].first(at[first], at[parts.size()] + parts[first].second, pool);
      };
      if (!shares_parts) return copy_parts(0, std::ssize(parts), workers);
      kernels::for_each_range(workers, std::ssize(parts), count / std::ssize(parts),
                              [&](int64_t first, int64_t last, Scratch& scratch) {
                                ThreadPool alone(1, scratch);
                                copy_parts(first, last, alone);
                              });
    };
  }
};

struct Reversing : FollowsInputs {
  static Kernel kernel(const Reverse& op, const Site& site) {
    const Type& type = site.result();
    Dims strides = site.strides(0);
    int64_t start = 0;
    for (const int64_t axis : op.axes) {
      start += (type.shape[axis] - 1) * strides[axis] * size_of(type.dtype);
      strides[axis] = -strides[axis];
    }
    const StridedCopy move(site, type, strides, type.strides());
    return
        [move, start](Addresses at, ThreadPool& workers) { move(at[0] + start, at[1], workers); };
  }
};

struct Reinterpreting {
  static Kernel kernel(const Reinterpret& /*op*/, const Site& site) {
    const int64_t bytes = site.result().bytes(), kept = std::min(bytes, site.type(0).bytes());
    return [=](Addresses at, ThreadPool& workers) {
      fill_bytes(at[1], at[0], kept, workers);
      fill_bytes(at[1] + kept, nullptr, bytes - kept, workers);
    };
  }
};

}  // namespace

const Family kMovementFamily([](Implementations& all) {
  all.add<Copy, PlainCopy>();
  all.add<Update<Slice>, Updating>();
  all.add<Update<Strided>, Updating>();
  all.add<Concat, Joining>();
  all.add<Reverse, Reversing>();
  all.add<Reinterpret, Reinterpreting>();
});

}  // namespace markstep::cpu
