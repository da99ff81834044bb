#include "collectives/exchange.h"

#include <cmath>
#include <cstring>

#include "runtime/host.h"
#include "runtime/host_tensor.h"
#include "support/error.h"

namespace markstep::collectives {
namespace {

using Bytes = std::span<std::byte>;

void combine(const std::string& reduction, at::Tensor& total, const at::Tensor& next) {
  if (reduction == "sum") {
    total.add_(next);
  } else if (reduction == "mul") {
    total.mul_(next);
  } else if (reduction == "and") {
    total.bitwise_and_(next);
  } else if (reduction == "or") {
    total.bitwise_or_(next);
  } else {
    total = reduction == "min" ? total.minimum(next) : total.maximum(next);
  }
}

// Times a float, integers would pass through float32.
at::Tensor scaled(const at::Tensor& total, double scale) {
  if (scale == 1) return total;
  if (total.is_floating_point() || total.is_complex()) return total.mul(scale);
  const bool is_whole = std::abs(scale) < 0x1p63 && scale == std::trunc(scale);
  return is_whole ? total.mul(static_cast<int64_t>(scale)) : total.to(c10::kDouble).mul(scale);
}

class Exchange {
 public:
  Exchange(const Collective& collective, DType dtype, int64_t count, Memory data, Round& round)
      : call_(collective),
        dtype_(dtype),
        count_(count),
        data_(std::move(data)),
        round_(round),
        size_(std::ssize(collective.members)),
        own_(std::ranges::find(collective.members, round.rank()) - collective.members.begin()) {}

  Memory reduce() {
    const auto length = std::ssize(share(own_));
    const Memory terms = allocate(size_ * length);
    for_others([&](int64_t other, int rank) {
      round_.receive(part(terms, other, length), rank);
      round_.send(share(other), rank);
    });
    round_.finish();
    add_up(terms, length);
    return spread_shares(Collective::kNobody);
  }

  // By way of shares, so that the source sends its data about twice, and not once for each member.
  Memory broadcast() {
    if (round_.rank() == call_.source) {
      for_others([&](int64_t other, int rank) { round_.send(share(other), rank); });
    } else {
      round_.receive(share(own_), call_.source);
    }
    round_.finish();
    return spread_shares(call_.source);
  }

  // Member j gets part j of `parts`, or with one part, the whole.
  Memory deal(int64_t parts) {
    const int64_t length = count_ * size_of(dtype_) / parts;
    const auto sent_to = [&](int64_t member) { return part(data_, member % parts, length); };
    Memory result = allocate(size_ * length);
    for_others([&](int64_t other, int rank) {
      round_.receive(part(result, other, length), rank);
      round_.send(sent_to(other), rank);
    });
    std::ranges::copy(sent_to(own_), part(result, own_, length).begin());
    round_.finish();
    return result;
  }

  Memory route() {
    const int64_t length = count_ * size_of(dtype_);
    Memory result = call_.source == round_.rank() ? data_ : allocate(length);
    if (call_.source == Collective::kNobody) {
      std::memset(result.get(), 0, length);
    } else if (call_.source != round_.rank()) {
      round_.receive(part(result, 0, length), call_.source);
    }
    for (const int target : call_.targets) {
      if (target != round_.rank()) round_.send(part(data_, 0, length), target);
    }
    round_.finish();
    return result;
  }

 private:
  static Bytes part(const Memory& memory, int64_t index, int64_t length) {
    return {memory.get() + index * length, static_cast<size_t>(length)};
  }

  // The elements that one member answers for.
  Bytes share(int64_t member) const {
    const auto edge = [&](int64_t at) {
      return data_.get() + count_ * at / size_ * size_of(dtype_);
    };
    return {edge(member), edge(member + 1)};
  }

  // Each starts with its neighbour, lest all send to one at once.
  template <class Visit>
  void for_others(Visit visit) const {
    for (int64_t step = 1; step < size_; ++step) {
      const int64_t other = (own_ + step) % size_;
      visit(other, call_.members[other]);
    }
  }

  // In blocks that stay in the cache, and in float32 at least.
  void add_up(const Memory& terms, int64_t length) const {
    constexpr int64_t kBlock = 1 << 16;
    const PlainDispatch plain;
    set_host_threads(1);
    const int64_t width = size_of(dtype_);
    for (int64_t first = 0; first < length / width; first += kBlock) {
      const auto term = [&](int64_t member) {
        const Bytes all = member == own_ ? share(own_) : part(terms, member, length);
        return borrowed_tensor(all.data() + first * width, dtype_,
                               {std::min(kBlock, length / width - first)}, {1});
      };
      at::Tensor total = term(0);
      if (c10::isReducedFloatingType(total.scalar_type())) total = total.to(c10::kFloat);
      for (int64_t member = 1; member < size_; ++member)
        combine(call_.reduction, total, term(member));
      term(own_).copy_(scaled(total, call_.scale));
    }
  }

  // `complete` is a rank that needs nothing.
  Memory spread_shares(int complete) {
    for_others([&](int64_t other, int rank) {
      if (round_.rank() != complete) round_.receive(share(other), rank);
      if (rank != complete) round_.send(share(own_), rank);
    });
    round_.finish();
    return data_;
  }

  const Collective& call_;
  DType dtype_;
  int64_t count_;
  Memory data_;
  Round& round_;
  int64_t size_, own_;
};

}  // namespace

Memory exchange(const Collective& collective, DType dtype, int64_t count, Memory data,
                Round& round) {
  using enum Collective::Kind;
  Exchange work(collective, dtype, count, std::move(data), round);
  switch (collective.kind) {
    case kReduce:
      return work.reduce();
    case kBroadcast:
      return work.broadcast();
    case kGather:
      return work.deal(1);
    case kAllToAll:
      return work.deal(std::ssize(collective.members));
    default:
      return work.route();
  }
}

}  // namespace markstep::collectives
