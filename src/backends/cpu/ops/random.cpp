#include "ir/ops/random.h"

#include "backends/cpu/emit/implementation.h"

namespace markstep::cpu {
namespace {

struct DrawingBits {
  static Kernel kernel(const RandomBits& /*op*/, const Site& site) {
    static_assert(std::endian::native == std::endian::little, "a u64 has its low word first");
    return [count = site.result().bytes() / 4, run = site.kernels.random_bits](
               kernels::Addresses at, ThreadPool& workers) {
      run(*as<uint64_t>(at[0]), count, as<uint32_t>(at[1]), workers);
    };
  }
};

struct DrawingFlags {
  static Kernel kernel(const Bernoulli& /*op*/, const Site& site) {
    return [count = site.result().numel(), run = site.kernels.bernoulli](kernels::Addresses at,
                                                                         ThreadPool& workers) {
      run(*as<uint64_t>(at[0]), *as<float>(at[1]), count, as<uint8_t>(at[2]), workers);
    };
  }
};

}  // namespace

const Family kRandomFamily([](Implementations& all) {
  all.add<RandomBits, DrawingBits>();
  all.add<Bernoulli, DrawingFlags>();
});

}  // namespace markstep::cpu
