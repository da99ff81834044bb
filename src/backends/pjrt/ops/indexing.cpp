#include "backends/pjrt/ops/indexing.h"

#include "backends/pjrt/lowering.h"

namespace markstep::pjrt {
namespace {

// [N,width], true at each row's column.
Hlo one_hot(const Hlo& columns, int64_t width) {
  const Dims shape{columns.shape[0], width};
  return is_equal(iota(*columns.builder, {DType::kI64, shape}, 1), spread(columns, {0}, shape));
}

Hlo lower_pick(const Pick& /*op*/, const Site& site) {
  const Hlo &x = site.in[0], &columns = site.in[1];
  const Hlo places = iota(site.builder, columns.type(), 0) * x.shape[1] + columns;
  return select(is_within(columns, x.shape[1]), take(flattened(x), 0, places), 0);
}

Hlo lower_place(const PlaceInRows& op, const Site& site) {
  return select(one_hot(site.in[1], op.width), spread(site.in[0], {0}, site.result.shape), 0);
}

}  // namespace

Hlo first_offender(const CheckIndices& rule, const Hlo& indices) {
  Builder& builder = *indices.builder;
  const Hlo all = flattened(indices),
            allowed = builder.constant(DType::kI64, Element::of(rule.allowed));
  const int64_t count = all.shape[0];
  const Hlo is_good = is_within(all, rule.limit) | is_equal(all, allowed);
  const Hlo first = reshape(reduce(select(is_good, count, iota(builder, all.type(), 0)), {0},
                                   "minimum", static_cast<double>(count)),
                            {});
  return select(first < count, reshape(slice_at(all, {first}, {1}), {}), allowed);
}

const Family kIndexingFamily([](Lowerings& all) {
  all.add(+[](const CheckIndices&, const Site& site) { return site.in[0]; });
  all.add(+[](const Iota&, const Site& site) { return iota(site.builder, site.result, 0); });
  all.add(
      +[](const TakeRows&, const Site& site) { return take_or_zero(site.in[0], 0, site.in[1]); });
  all.add(+[](const AddRows&, const Site& site) {
    return add_at(filled(site.builder, site.result, 0), 0, site.in[1], site.in[0]);
  });
  all.add(lower_pick);
  all.add(lower_place);
});

}  // namespace markstep::pjrt
