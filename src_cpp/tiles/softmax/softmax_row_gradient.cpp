#include "tiles/softmax/softmax_row_gradient.h"

namespace primlib {
namespace {

// The most values that two chains add up in f32.
constexpr int64_t kPiece = 2 * kLongestRun * kLanes;
// Rows up to this long are written while the next is summed. Longer ones would evict it from L1.
constexpr int64_t kOverlappedBytes = 6 << 10;

// The values before the first aligned vector. Parts of a 16-bit vector are too slow to be worth it.
template <class T>
int head_of(const T* row) {
  return sizeof(T) == 4 ? -reinterpret_cast<uintptr_t>(row) / sizeof(T) % kLanes : 0;
}

// Sums x * y. Values that lie 2 * kLanes apart share a lane of a chain, and the final tree gives
// the same for any rotation of those lanes. So the bits do not depend on the alignment.
template <class T>
struct Dot {
  const T *x, *y;
  int64_t length;
  Vec chains[2] = {};

  Dot(const T* row_x, const T* row_y, int64_t count) : x(row_x), y(row_y), length(count) {
    const int head = std::min<int64_t>(head_of(x), count);
    if (head == 0) return;
    chains[1] = look_up(load_first(x, head) * load_first(y, head), lane_indices() + head);
    x += head, y += head, length -= head;
  }

  void add(int64_t at, int lanes) {
    const Vec sum = fma(load_lanes(x + at, lanes), load_lanes(y + at, lanes), chains[0]);
    chains[0] = std::exchange(chains[1], sum);
  }

  float finish(int64_t at) {
    for (; at + 2 * kLanes <= length; at += 2 * kLanes) add(at, kLanes), add(at + kLanes, kLanes);
    for_each_vector(length - at, [&](int64_t more, int lanes) { add(at + more, lanes); });
    return sum_of_lanes(chains[0] + chains[1]);
  }
};

template <class T>
struct Result {
  const T *x, *y;
  Vec sum;

  Vec operator()(int64_t at, int lanes) const {
    return GradientFormula::result(
        {load_lanes(x + at, lanes), load_lanes(y + at, lanes), Vec{}, sum});
  }
  Result from(int64_t at) const { return {x + at, y + at, sum}; }
};

template <class T>
[[gnu::flatten, gnu::noinline]] float sum_of_row(const T* x, const T* y, int64_t length) {
  double total = 0;
  for (int64_t first = 0; first < length; first += kPiece)
    total += Dot(x + first, y + first, std::min(kPiece, length - first)).finish(0);
  return total;
}

template <class T>
[[gnu::flatten, gnu::noinline]] void run_rows(const SoftmaxRows rows, Outlet& outlet) {
  const int64_t length = rows.length,
                lead = std::max<int64_t>(length, Outlet::kBurstBytes / sizeof(T));
  const bool overlaps = length <= std::min<int64_t>(kPiece, kOverlappedBytes / sizeof(T));
  float sum = sum_of_row(rows.x.row<T>(0), rows.y.row<T>(0), length);
  for (int64_t row = 0; row < rows.count; ++row) {
    const Result<T> result{rows.x.row<T>(row), rows.y.row<T>(row), splat(sum)};
    const T *const next_x = rows.x.row<T>(row + 1), *const next_y = rows.y.row<T>(row + 1);
    T* const out = rows.out.row<T>(row);
    const bool is_last = row + 1 == rows.count;
    if (outlet.streams()) {
      outlet.fill(out, length, result, result.x + lead, result.y + lead);
    } else {
      int64_t done = head_of(out);
      if (done) store_first(out, result(0, done), done);
      if (overlaps && !is_last) {
        Dot next(next_x, next_y, length);
        const int64_t common = std::min(next.length, length - done) & -(2 * kLanes);
        fill_run(out + done, common, [&](int64_t at, int lanes) {
          // With their conversions, loads of 16 bits no longer run ahead of the memory.
          if (sizeof(T) == 2) fetch_ahead(next.x + at), fetch_ahead(next.y + at);
          next.add(at, lanes);
          return result(done + at, lanes);
        });
        sum = next.finish(common);
        done += common;
      }
      fill_run(out + done, length - done, result.from(done));
      if (overlaps) continue;
    }
    if (!is_last) sum = sum_of_row(next_x, next_y, length);
  }
}

}  // namespace

void softmax_gradient_of_rows(const SoftmaxRows& rows, Outlet& outlet) {
  with_float_type(rows.type, [&]<class T>(T) { run_rows<T>(rows, outlet); });
}

}  // namespace primlib
