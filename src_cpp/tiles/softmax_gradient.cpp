#include "tiles/softmax_gradient.h"

namespace primlib {

void softmax_gradient_of_columns(const Strands& strands, const SoftmaxOperands& operands) {
  const int64_t whole = strands.width / kLanes, rest = strands.width % kLanes;
  // Calls `visit(column, x, y, out, lanes, mask of what is not padding)` at every place.
  const auto for_each = [&](auto visit) {
    for (int64_t line = 0; line < strands.lines; ++line) {
      const float* x = operands.x.data + line * operands.x.line_stride;
      const float* y = operands.y.data + line * operands.y.line_stride;
      float* out = operands.out.data + line * operands.out.line_stride;
      const bool is_padded = strands.padding > 0 && line == strands.lines - 1;
      const auto mask = [&](int64_t strand) {
        return is_padded ? strands.unpadded[strand & (kBundle - 1)] : ~Ints{};
      };
      int64_t at = 0;
      for (int64_t strand = 0; strand < whole; ++strand, at += kLanes) {
        visit(at, load(x + at), load(y + at), out + at, kLanes, mask(strand));
      }
      if (rest)
        visit(at, load_first(x + at, rest), load_first(y + at, rest), out + at, rest, mask(whole));
    }
  };

  float* const sums = operands.sum;
  std::fill_n(sums, (strands.width + kBundleLanes - 1) & -kBundleLanes, 0.0f);
  for_each([sums](int64_t at, Vec x, Vec y, float*, int, Ints mask) {
    store(sums + at, load(sums + at) + Vec(Ints(x * y) & mask));
  });
  for (float* bundle = sums; strands.group > 1 && bundle < sums + strands.width;
       bundle += kBundleLanes) {
    Vec totals[kBundle];
    float statistics[kBundleLanes] = {};
    unrolled<kBundle>([&](int i) { totals[i] = load(bundle + i * kLanes); });
    store_statistics<SumReduction>(totals, strands.group, statistics, 0);
    unrolled<kBundle>(
        [&](int i) { store(bundle + i * kLanes, load_statistic(statistics, strands.group, i)); });
  }
  for_each([sums](int64_t at, Vec x, Vec y, float* out, int lanes, Ints mask) {
    store_first(out, Vec(Ints(x * (y - load(sums + at))) & mask), lanes);
  });
}

}  // namespace primlib
