// Philox4x32-10, spelled out, since StableHLO's own generator promises no particular bits. The
// order of the words is that of src/backends/cpu/kernels/random.cpp.
#include "backends/pjrt/ops/random.h"

#include "backends/pjrt/lowering.h"
#include "ir/ops/random.h"

namespace markstep::pjrt {
namespace {

constexpr int64_t kPhiloxCounters = 64, kPhiloxRounds = 10;

struct Halves {
  explicit Halves(const Hlo& wide) : low(convert(wide, kU32)), high(convert(wide >> 32, kU32)) {}

  Hlo low, high;
};

// The state is four words for each counter, and the two halves of the key.
Hlos philox_round(const Hlo& /*turn*/, const Hlos& state) {
  const Halves first(convert(state[0], kU64) * 0xd2511f53),
      second(convert(state[2], kU64) * 0xcd9e8d57);
  return {second.high ^ state[1] ^ state[4],
          second.low,
          first.high ^ state[3] ^ state[5],
          first.low,
          state[4] + 0x9e3779b9,
          state[5] + 0xbb67ae85};
}

}  // namespace

Hlo draw_bernoulli(const Hlo& key, const Hlo& chance, const Dims& shape) {
  Builder& builder = *key.builder;
  const int64_t count = product(shape), batches = ceil_div(count, 4 * kPhiloxCounters);
  const Halves counters(iota(builder, {kU64, {batches * kPhiloxCounters}}, 0));
  const Halves keys(bitcast(key, kU64));
  const Hlo zeros = filled(builder, counters.low.type(), 0);
  const Hlos state =
      repeat(kPhiloxRounds, {counters.low, counters.high, zeros, zeros, keys.low, keys.high},
             philox_round);
  const Hlo threshold = convert(chance * 0x1p31, kU32);
  Hlos drawn;
  for (const Hlo& words : std::span(state).first(4))
    drawn.push_back(reshape((words >> 1) < threshold, {batches, kPhiloxCounters}));
  return reshape(with_length(flattened(concatenate(drawn, 1)), count), shape);
}

const Family kRandomFamily([](Lowerings& all) {
  all.add(+[](const Bernoulli& op, const Site& site) {
    return as_flags(draw_bernoulli(site.in[0], site.in[1], op.shape));
  });
});

}  // namespace markstep::pjrt
