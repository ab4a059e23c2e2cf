// Folds the middle axis of a dense outer x length x inner tensor, a part of that axis at a time.
// Its buffers are the source, an f32 dst of outer x parts x inner, and the operands of the stages.
#include <optional>

#include "base/arithmetic.h"
#include "base/kernel.h"
#include "base/thread_pool.h"
#include "tiles/epilogue.h"
#include "tiles/long_sum.h"

namespace primlib {
namespace {

// The most values that are read at once; primlib/cpu/fold.py keeps to it.
constexpr int64_t kPiece = 4096;
constexpr double kNanosecondsPerVector = 0.5;

struct Add {
  static constexpr float kIdentity = 0;
  static Vec apply(Vec total, Vec x) { return total + x; }
};
struct Multiply {
  static constexpr float kIdentity = 1;
  static Vec apply(Vec total, Vec x) { return total * x; }
};
struct Least {
  static constexpr float kIdentity = kInfinity;
  static Vec apply(Vec total, Vec x) { return x != x ? x : min(x, total); }
};
struct Greatest {
  static constexpr float kIdentity = -kInfinity;
  static Vec apply(Vec total, Vec x) { return x != x ? x : max(x, total); }
};

// The first `lanes` values, and the identity after them.
template <class Operator>
PRIMLIB_INLINE Vec load_terms(const float* from, int lanes) {
  if (lanes == kLanes) return load(from);
  Ints numbers;
  unrolled<kLanes>([&](int lane) { numbers[lane] = lane; });
  return numbers < lanes ? load_first(from, lanes) : splat(Operator::kIdentity);
}

// Adds neighbours first, as `fold_rows` does, so that a row's bits do not depend on its task.
template <class Operator, int kDistance = 1>
PRIMLIB_INLINE float fold_lanes(Vec v) {
  if constexpr (kDistance == kLanes) {
    return v[0];
  } else {
    return fold_lanes<Operator, 2 * kDistance>(Operator::apply(v, swap_lanes<kDistance>(v)));
  }
}

// A vector whose lanes fold to the result.
template <class Operator>
PRIMLIB_INLINE Vec fold_run(const float* terms, int64_t count) {
  constexpr int kChains = 4;
  Vec total = splat(Operator::kIdentity);
  if (count >= kChains * kLanes) {
    Vec chains[kChains] = {total, total, total, total};
    for (; count >= kChains * kLanes; count -= kChains * kLanes, terms += kChains * kLanes) {
      unrolled<kChains>(
          [&](int i) { chains[i] = Operator::apply(chains[i], load(terms + i * kLanes)); });
    }
    total = Operator::apply(Operator::apply(chains[0], chains[1]),
                            Operator::apply(chains[2], chains[3]));
  }
  for_each_vector(count, [&](int64_t at, int lanes) {
    total = Operator::apply(total, load_terms<Operator>(terms + at, lanes));
  });
  return total;
}

// Lane i has the result of row i. Rows share their shuffles, which are most of a short row's work.
template <class Operator>
Vec fold_rows(const float* terms, int64_t count) {
  // After the rows come the folds of pairs of earlier entries.
  Vec pairs[2 * kLanes - 1];
  for (int i = 0; i < kLanes; ++i) pairs[i] = fold_run<Operator>(terms + i * count, count);
  unrolled<kLanes - 1>([&](int i) {
    const Vec a = pairs[2 * i], b = pairs[2 * i + 1];
    pairs[kLanes + i] = Operator::apply(shuffle(a, b, [](int lane) { return 2 * lane; }),
                                        shuffle(a, b, [](int lane) { return 2 * lane + 1; }));
  });
  return pairs[2 * kLanes - 2];
}

// Folds `count` terms, which are lines of `width`, into `totals`.
template <class Operator>
void fold_lines(const float* terms, int64_t count, int64_t width, float* totals) {
  const auto fold = [&]<int kLines>(std::integral_constant<int, kLines>) {
    for_each_vector(std::min(width, count), [&](int64_t at, int lanes) {
      Vec total = load(totals + at);
      unrolled<kLines>([&](int line) {
        total = Operator::apply(total, load_terms<Operator>(terms + line * width + at, lanes));
      });
      store(totals + at, total);
    });
    terms += kLines * width, count -= kLines * width;
  };
  while (count >= 4 * width) fold(std::integral_constant<int, 4>{});
  while (count > 0) fold(std::integral_constant<int, 1>{});
}

class Fold : public Kernel {
 public:
  explicit Fold(const Plan& plan)
      : outer_(plan["outer"].integer()),
        length_(plan["length"].integer()),
        inner_(plan["inner"].integer()),
        part_(plan["part"].integer()),
        parts_(std::max<int64_t>(divide_up(length_, part_), 1)),
        abreast_(plan["abreast"].integer()) {
    if (!plan["epilogue"].is_none()) epilogue_.emplace(plan["epilogue"]);
    const std::string& name = plan["operator"].text();
    fold_ = name == "sum"   ? &Fold::fold<Add>
            : name == "mul" ? &Fold::fold<Multiply>
            : name == "min" ? &Fold::fold<Least>
                            : &Fold::fold<Greatest>;
  }

  void run(void* const* buffers) const override { (this->*fold_)(buffers); }

 private:
  template <class Operator>
  void fold(void* const* buffers) const {
    inner_ == 1 ? fold_along<Operator>(buffers) : fold_down<Operator>(buffers);
  }

  // The terms from `offset` on: where they lie, or else in `room`.
  const float* terms(void* const* buffers, int64_t offset, int64_t count, float* room) const {
    if (!epilogue_) return static_cast<const float*>(buffers[0]) + offset;
    View operands[Epilogue::kMaxOperands];
    for (size_t i = 0; const DataType type : epilogue_->operand_types()) {
      operands[i] = {advance(buffers[2 + i], type, offset), 0, 1};
      ++i;
    }
    const View source{advance(buffers[0], epilogue_->source_type(), offset), 0, 1};
    if (count) epilogue_->apply(source, {room, 0, 1}, operands, 1, count);
    return room;
  }

  double nanoseconds(int64_t count) const {
    return (count / kLanes + 4) * kNanosecondsPerVector * (epilogue_ ? 3 : 1);
  }

  template <class Operator>
  void fold_along(void* const* buffers) const {
    float* dst = static_cast<float*>(buffers[1]);
    parallel_for(outer_ * parts_, nanoseconds(part_), [&](int64_t task, int64_t end) {
      alignas(64) float room[kPiece];
      while (task < end) {
        const int64_t start = task % parts_ * part_, count = std::min(part_, length_ - start);
        const int64_t rows = parts_ > 1 ? 1 : std::min(end - task, kPiece / part_);
        const float* row = terms(buffers, task / parts_ * length_ + start, rows * count, room);
        const int64_t stop = task + rows;
        for (; task + kLanes <= stop; task += kLanes, row += kLanes * count) {
          store(dst + task, fold_rows<Operator>(row, count));
        }
        for (; task < stop; ++task, row += count) {
          dst[task] = fold_lanes<Operator>(fold_run<Operator>(row, count));
        }
      }
    });
  }

  // Narrow rows are taken `abreast_` at a time, as one line.
  template <class Operator>
  void fold_down(void* const* buffers) const {
    const int64_t pieces = divide_up(inner_, kPiece), piece = divide_up(inner_, pieces);
    parallel_for(
        outer_ * parts_ * pieces, nanoseconds(part_ * piece), [&](int64_t task, int64_t end) {
          alignas(64) float room[kPiece], totals[kPiece + kLanes];
          for (; task < end; ++task) {
            const int64_t column = task % pieces * piece,
                          columns = std::min(piece, inner_ - column);
            const int64_t result = task / pieces, first = result % parts_ * part_;
            const int64_t last = std::min(length_, first + part_), width = abreast_ * columns;
            std::fill_n(totals, width + kLanes, Operator::kIdentity);
            // Whole rows follow on from each other, so several lines are read at once.
            const int64_t at_once = pieces == 1 ? kPiece / width * abreast_ : 1;
            for (int64_t row = first; row < last; row += at_once) {
              const int64_t count = std::min(at_once, last - row) * columns;
              const int64_t offset = (result / parts_ * length_ + row) * inner_ + column;
              const float* lines = terms(buffers, offset, count, room);
              fold_lines<Operator>(lines, count, width, totals);
            }
            float* dst = static_cast<float*>(buffers[1]) + result * inner_ + column;
            for_each_vector(columns, [&](int64_t at, int lanes) {
              Vec total = load(totals + at);
              for (int64_t i = columns; i < width; i += columns) {
                total = Operator::apply(total, load(totals + i + at));
              }
              store_lanes(dst + at, total, lanes);
            });
          }
        });
  }

  int64_t outer_, length_, inner_, part_, parts_, abreast_;
  std::optional<Epilogue> epilogue_;
  void (Fold::*fold_)(void* const*) const;
};

PRIMLIB_KERNEL(Fold);

}  // namespace
}  // namespace primlib
