#pragma once

#include <algorithm>

#include "kernels/fixture.h"

namespace markstep::test {

class ProductTest : public KernelTest {
 protected:
  // Runs a product plainly. Then, if it takes hooks, with prologues that supply the operands and
  // an epilogue that doubles; that must give the same bits.
  void run_both_ways(const kernels::Contraction& product, const kernels::ContractionOperands& plain,
                     int64_t a_width) {
    product.run(plain, workers);
    const kernels::Blocks blocks = product.blocks();
    if (blocks.rows.empty() || a_width == 0) return;

    const int64_t width = blocks.columns.back();
    const auto supplier = [](const float* from, int64_t length) {
      return [=](int64_t first, int64_t last, float* to, Scratch& /*scratch*/) {
        std::copy(from + first * length, from + last * length, to);
      };
    };
    const auto supply_a = supplier(plain.a.data, a_width),
               supply_image = supplier(plain.input.data, width);
    Floats got = unwritten(blocks.rows.back() * width);
    const auto twice = [&](int64_t block, Scratch& /*scratch*/) {
      const int64_t *rows = &blocks.rows[block / blocks.column_count()],
                    *columns = &blocks.columns[block % blocks.column_count()];
      for (int64_t row = rows[0]; row < rows[1]; ++row) {
        for (int64_t at = columns[0]; at < columns[1]; ++at) got[row * width + at] *= 2;
      }
    };
    product.run({{nullptr, supply_a},
                 plain.b,
                 got.data(),
                 twice,
                 {nullptr, supply_image},
                 plain.filter_grad},
                workers);
    for (size_t at = 0; at < got.size(); ++at) {
      ASSERT_TRUE(got[at] == 2 * plain.result[at] ||
                  (std::isnan(got[at]) && std::isnan(plain.result[at])))
          << "with hooks, element " << at << " is " << got[at] << ", not twice "
          << plain.result[at];
    }
  }
};

}  // namespace markstep::test
