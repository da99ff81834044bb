#include "passes/pass_cases.h"

namespace markstep::test {
namespace {

TEST_P(Passes, Prints) {
  const PassCase& each = GetParam();
  Builder b;
  each.build(b);
  EXPECT_EQ("\n" + to_string(b.compile(each.pass, each.is_switched_off ? each.pass : "")),
            each.printed);
}

}  // namespace
}  // namespace markstep::test
