#include "kernels/contraction_fixture.h"

namespace markstep::test {
namespace {

using kernels::MatmulSpec;

class Matmuls : public ProductTest {
 protected:
  void check_matmul(int64_t batch, int64_t rows, int64_t columns, int64_t depth, bool a_turned,
                    bool b_turned) {
    SCOPED_TRACE(text("{}x[{},{}]x[{},{}] turned {} {}", batch, rows, depth, depth, columns,
                      a_turned, b_turned));
    const MatmulSpec spec{batch,
                          rows,
                          columns,
                          depth,
                          {rows * depth, a_turned ? 1 : depth, a_turned ? rows : 1},
                          {depth * columns, b_turned ? 1 : columns, b_turned ? depth : 1},
                          any_machine()};
    const Floats a = random_floats(batch * rows * depth),
                 b = random_floats(batch * depth * columns);
    Doubles want(batch * rows * columns);
    for (int64_t at = 0; at < std::ssize(want); ++at) {
      const int64_t matrix = at / (rows * columns), row = at / columns % rows,
                    column = at % columns;
      for (int64_t k = 0; k < depth; ++k) {
        want[at] +=
            double{
                a[matrix * spec.a_strides[0] + row * spec.a_strides[1] + k * spec.a_strides[2]]} *
            b[matrix * spec.b_strides[0] + k * spec.b_strides[1] + column * spec.b_strides[2]];
      }
    }
    Floats got = unwritten(std::ssize(want));
    run_both_ways(*kernels.matmul(spec), {{a.data()}, b.data(), got.data()}, a_turned ? 0 : depth);
    ASSERT_TRUE(is_close(got, want));
  }
};

TEST_P(Matmuls, AtEveryWidthPastTwoPanels) {
  for (int64_t columns = 1; columns <= 2 * 4 * 16 + 3; ++columns) {
    for (int turned = 0; turned < 4; ++turned) {
      check_matmul(between(1, 2), between(1, 20), columns, between(1, 21), turned % 2 == 1,
                   turned > 1);
    }
  }
}

TEST_P(Matmuls, InManyBlocksAndChunks) {
  for (int turned = 0; turned < 4; ++turned) {
    check_matmul(1, 203, 131, 401, turned % 2 == 1, turned > 1);
    check_matmul(1, 7, 601, 777, turned % 2 == 1, turned > 1);
    check_matmul(3, 401, 33, 50, turned % 2 == 1, turned > 1);
    check_matmul(1, 13, 29, 9001, turned % 2 == 1, turned > 1);
  }
}

TEST_P(Matmuls, OneBlockOfRowsByAMatrixBeyondTheCache) {
  for (const bool b_turned : {false, true}) check_matmul(1, 101, 1100, 241, false, b_turned);
}

TEST_P(Matmuls, OfAnyShapeOnAnyMachine) {
  for (int round = 0; round < 40; ++round) {
    check_matmul(between(1, 3), between(1, 150), between(1, 200), between(1, 120), round % 2 == 1,
                 round % 4 > 1);
  }
}

TEST_P(Matmuls, FewRowsByALargeMatrix) {
  for (int64_t rows = 1; rows <= 8; ++rows) {
    for (const bool b_turned : {false, true})
      check_matmul(1, rows, between(190, 1500), between(180, 300), false, b_turned);
  }
}

MS_TEST_ON_EVERY_INSTRUCTION_SET(Matmuls);

}  // namespace
}  // namespace markstep::test
