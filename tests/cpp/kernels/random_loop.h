// Builds a loop with random operands, each of which touches a page that allows no access.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "kernels/fixture.h"

namespace markstep::test {

class GuardedBytes {
 public:
  GuardedBytes(const std::vector<std::byte>& content, bool is_at_end) {
    const int64_t page = sysconf(_SC_PAGESIZE), room = round_up(std::ssize(content), page);
    const int64_t size = room + 2 * page;
    void* start = mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    pages_.reset(start, [size](void* mapped) { munmap(mapped, size); });
    data_ = static_cast<std::byte*>(start) + page;
    EXPECT_EQ(mprotect(data_, room, PROT_READ | PROT_WRITE), 0);
    if (is_at_end) data_ += room - std::ssize(content);
    std::ranges::copy(content, data_);
  }

  std::byte* data() const { return data_; }

 private:
  std::shared_ptr<void> pages_;
  std::byte* data_;
};

class RandomLoop {
 public:
  using Spec = kernels::LoopSpec;
  enum class Layout : uint8_t {
    kDense,
    kPaddedRows,
    kScalar,
    kPerRow,
    kPerColumn,
    kEveryOther,
    kTransposed,
    kCount
  };

  // The shape has slabs, rows and columns.
  RandomLoop(const kernels::Sizes& shape, std::mt19937& random) : spec{shape}, random_(random) {}

  int load(DType dtype, Layout layout) {
    return add({Spec::Value::Kind::kLoad, dtype, {add_operand(dtype, layout)}});
  }
  int cast(int value, DType dtype) { return add({Spec::Value::Kind::kCast, dtype, {value}}); }

  // Like the back end, it computes in the held dtype and then narrows the result.
  int apply(Function function, std::vector<int> arguments) {
    // With a large number or a NaN in any lane, Sleef's vectors round these otherwise in all lanes.
    using enum Function;
    const DType given = dtype_of(arguments.back());
    if ((function == kSin || function == kCos || function == kTan) && is_floating(given))
      arguments = {apply(kAtan, {cast(cast(arguments[0], DType::kI8), given)})};
    const DType dtype = result_dtype(function, given);
    const bool fits = dtype == DType::kBool || (!is_integer(dtype) && is_exact_on_floats(function));
    const DType computed = fits ? dtype : kernels::held_dtype(dtype);
    const int value =
        add({Spec::Value::Kind::kApply, computed, {arguments.begin(), arguments.end()}, function});
    return computed == dtype ? value : cast(value, dtype);
  }

  // A store in place takes the layout of the load that it overwrites.
  void store(int value, Layout layout, int overwrites = -1) {
    spec.results.push_back(
        {Spec::Result::Kind::kStore, value, add_operand(dtype_of(value), layout), overwrites});
  }

  DType dtype_of(int value) const { return spec.values[value].dtype; }

  // Returns the bytes of all operands afterwards, with every NaN made the same.
  std::vector<std::vector<std::byte>> run(const kernels::Loop& loop, bool is_at_end,
                                          ThreadPool& workers) const {
    std::vector<GuardedBytes> memory;
    std::vector<std::byte*> addresses;
    addresses.reserve(data_.size());
    for (const auto& content : data_)
      addresses.push_back(memory.emplace_back(content, is_at_end).data());
    for (const Spec::Result& result : spec.results) {
      if (result.overwrites >= 0)
        addresses[result.operand] = addresses[spec.values[result.overwrites].arguments[0]];
    }
    loop.run(addresses.data(), workers);
    auto after = data_;
    for (size_t at = 0; at < after.size(); ++at) {
      std::memcpy(after[at].data(), addresses[at], after[at].size());
      unify_nans(after[at], real_dtype(spec.operands[at].dtype));
    }
    return after;
  }

  Spec spec;

 private:
  static uint64_t infinity_bits(DType dtype) {
    return dtype == DType::kF16    ? 0x7c00
           : dtype == DType::kBF16 ? 0x7f80
           : dtype == DType::kF32  ? 0x7f800000
                                   : 0x7ff0000000000000;
  }

  static void unify_nans(std::vector<std::byte>& content, DType dtype) {
    if (!is_floating(dtype)) return;
    const int64_t size = size_of(dtype);
    for (int64_t at = 0; at < std::ssize(content); at += size) {
      uint64_t bits = 0;
      std::memcpy(&bits, &content[at], size);
      const uint64_t sign = uint64_t{1} << (8 * size - 1);
      if ((bits & ~sign) > infinity_bits(dtype)) std::fill_n(&content[at], size, std::byte{0xff});
    }
  }

  // Any bits, or a modest number, or one at an edge of the dtype.
  uint64_t draw(DType dtype) {
    const uint64_t any = uint64_t{random_()} << 32 | random_();
    const uint64_t sign = uint64_t{1} << (8 * size_of(dtype) - 1);
    const auto kind = random_() % 4;
    if (dtype == DType::kBool) return kind < 2 ? 0 : kind == 2 ? 1 : any;
    if (kind == 0) return any;
    if (is_integer(dtype)) {
      const uint64_t edges[] = {0, 1, UINT64_MAX, sign, sign - 1, 63, 64, uint64_t{1} << 32};
      return kind == 1 ? edges[any % 8] : any % 24 - 8;
    }
    const uint64_t infinity = infinity_bits(dtype), one = (infinity >> 1) & infinity;
    const uint64_t binade = infinity & -infinity;
    const uint64_t edges[] = {0, 0, 1, one, infinity - 1, infinity, infinity + 1, sign - 1};
    // Eight binades, in steps of a quarter or of the last place.
    const uint64_t offset = any % (8 * binade), step = kind == 2 ? binade / 4 : 1;
    const uint64_t size = kind == 1 ? edges[any % 8] : one - 3 * binade + offset / step * step;
    return size | (any >> 63) * sign;
  }

  int add_operand(DType dtype, Layout layout) {
    const int64_t rows = spec.shape[1], columns = spec.shape[2];
    const kernels::Sizes all[] = {{rows * columns, columns, 1},
                                  {rows * (columns + 3), columns + 3, 1},
                                  {1, 0, 0},
                                  {rows, 1, 0},
                                  {0, 0, 1},
                                  {2 * rows * columns, 2 * columns, 2},
                                  {rows * columns, 1, rows}};
    const kernels::Sizes& strides = all[static_cast<int>(layout)];
    int64_t count = 1;
    for (int axis = 0; axis < 3; ++axis) count += (spec.shape[axis] - 1) * strides[axis];
    auto& content = data_.emplace_back(count * size_of(dtype));
    const DType part = real_dtype(dtype);
    for (int64_t at = 0; at < std::ssize(content); at += size_of(part)) {
      const uint64_t bits = draw(part);
      std::memcpy(&content[at], &bits, size_of(part));
    }
    spec.operands.push_back({dtype, strides});
    return static_cast<int>(data_.size()) - 1;
  }

  int add(Spec::Value value) {
    spec.values.push_back(std::move(value));
    return static_cast<int>(spec.values.size()) - 1;
  }

  std::mt19937& random_;
  std::vector<std::vector<std::byte>> data_;
};

}  // namespace markstep::test
