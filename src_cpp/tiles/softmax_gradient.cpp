#include "tiles/softmax_gradient.h"

#include "tiles/long_sum.h"

namespace primlib {
namespace {

struct Columns {
  Strands strands;
  SoftmaxOperands operands;

  PRIMLIB_INLINE Vec without_padding(Vec v, int64_t at) const {
    return Vec(Ints(v) & strands.unpadded[uint64_t(at) / kLanes % kBundle]);
  }

  // Adds x * y on kCount lines to the sums. Only a lone line can be the padded one.
  template <int kCount, bool kIsPadded = false>
  PRIMLIB_INLINE void add(int64_t line, float* sums) const {
    const Floats x = operands.x.from_line(line), y = operands.y.from_line(line);
    for_each_vector(strands.width, [=, this](int64_t at, int lanes) {
      Vec terms{};
      unrolled<kCount>([&](int i) {
        terms = fma(load_lanes(x.from_line(i).data + at, lanes),
                    load_lanes(y.from_line(i).data + at, lanes), terms);
      });
      store(sums + at, load(sums + at) + (kIsPadded ? without_padding(terms, at) : terms));
    });
  }

  void add_lines(int64_t line, int64_t end, float* sums) const {
    for (; line + 2 <= end; line += 2) add<2>(line, sums);
    if (line < end) add<1>(line, sums);
  }

  // All of it in one pass, for an axis of so few lines that it fits the registers.
  template <int kLines>
  [[gnu::flatten]] void run_in_registers() const {
    const Floats x = operands.x, y = operands.y, out = operands.out;
    const int group = strands.group;
    const Ints unpadded = strands.unpadded[0];
    for_each_vector(strands.width, [&](int64_t at, int lanes) {
      SoftmaxValues values[kLines] = {};
      Vec sum{};
      unrolled<kLines>([&](int i) {
        values[i].x = load_lanes(x.from_line(i).data + at, lanes);
        values[i].y = load_lanes(y.from_line(i).data + at, lanes);
        const Vec term = GradientFormula::term(values[i]);
        sum += i == kLines - 1 ? Vec(Ints(term) & unpadded) : term;
      });
      sum = reduce_in_groups<SumReduction>(sum, group);
      if (group == kLanes) sum += swap_lanes<kLanes / 2>(sum);
      unrolled<kLines>([&](int i) {
        const Vec result = GradientFormula::result({values[i].x, values[i].y, Vec{}, sum});
        store_lanes(out.from_line(i).data + at,
                    i == kLines - 1 ? Vec(Ints(result) & unpadded) : result, lanes);
      });
    });
  }

  // Gives each lane the sum of its group.
  void join_groups() const {
    for (int64_t at = 0; at < strands.width; at += kBundleLanes) {
      float* const bundle = operands.sum + at;
      Vec totals[kBundle];
      float statistics[kBundleLanes];
      unrolled<kBundle>([&](int i) { totals[i] = load(bundle + i * kLanes); });
      store_statistics<SumReduction>(totals, strands.group, statistics, 0);
      unrolled<kBundle>(
          [&](int i) { store(bundle + i * kLanes, load_statistic(statistics, strands.group, i)); });
    }
  }

  template <bool kIsPadded = false>
  PRIMLIB_INLINE void write(int64_t line) const {
    const float *x = operands.x.from_line(line).data, *y = operands.y.from_line(line).data;
    float* out = operands.out.from_line(line).data;
    for_each_vector(strands.width, [=, this, sums = operands.sum](int64_t at, int lanes) {
      const Vec result = GradientFormula::result(
          {load_lanes(x + at, lanes), load_lanes(y + at, lanes), Vec{}, load(sums + at)});
      store_lanes(out + at, kIsPadded ? without_padding(result, at) : result, lanes);
    });
  }
};

template <class T>
[[gnu::flatten, gnu::noinline]] void run_rows(const SoftmaxRows rows, Outlet& outlet) {
  const int64_t lead = std::max<int64_t>(rows.length, Outlet::kBurstBytes / sizeof(T));
  for (int64_t row = 0; row < rows.count; ++row) {
    const T *x = rows.x.row<T>(row), *y = rows.y.row<T>(row);
    const auto term = [=](int64_t at, int lanes) {
      return load_lanes(x + at, lanes) * load_lanes(y + at, lanes);
    };
    const Vec sum = splat(long_sum(rows.length, term));
    outlet.fill(
        rows.out.row<T>(row), rows.length,
        [=](int64_t at, int lanes) {
          return GradientFormula::result(
              {load_lanes(x + at, lanes), load_lanes(y + at, lanes), Vec{}, sum});
        },
        x + lead, y + lead);
  }
}

}  // namespace

void softmax_gradient_of_rows(const SoftmaxRows& rows, Outlet& outlet) {
  with_float_type(rows.type, [&]<class T>(T) { run_rows<T>(rows, outlet); });
}

void softmax_gradient_of_columns(const Strands& strands, const SoftmaxOperands& operands) {
  const Columns columns{strands, operands};
  if (strands.group <= kLanes) {
    if (strands.lines == 2) return columns.run_in_registers<2>();
    if (strands.lines == 3) return columns.run_in_registers<3>();
    if (strands.lines == 4) return columns.run_in_registers<4>();
  }
  const int64_t plain_lines = strands.lines - (strands.padding > 0);
  std::fill_n(operands.sum, (strands.width + kBundleLanes - 1) & -kBundleLanes, 0.0f);
  columns.add_lines(0, std::min(plain_lines, kLongestRun), operands.sum);
  for (int64_t first = kLongestRun; first < plain_lines; first += kLongestRun) {
    float *const run = operands.shift, *const sums = operands.sum;
    for_each_vector(strands.width, [&](int64_t at, int) { store(run + at, Vec{}); });
    columns.add_lines(first, std::min(plain_lines, first + kLongestRun), run);
    for_each_vector(strands.width,
                    [&](int64_t at, int) { store(sums + at, load(sums + at) + load(run + at)); });
  }
  if (strands.padding > 0) columns.add<1, true>(plain_lines, operands.sum);
  if (strands.group > 1) columns.join_groups();
  // Backwards, since the last lines are the likeliest to be in cache.
  if (strands.padding > 0) columns.write<true>(plain_lines);
  for (int64_t line = plain_lines - 1; line >= 0; --line) columns.write(line);
}

}  // namespace primlib
