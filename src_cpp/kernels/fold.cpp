// Folds the middle axis of a dense outer x length x inner tensor, a part of that axis at a time.
// Its buffers are the source, an f32 dst of outer x parts x inner, and the operands of the stages.
//
// Where the axis is one of blocked channels, `inner` is pixels x block, and each block is folded
// too.
#include <optional>

#include "base/arithmetic.h"
#include "base/kernel.h"
#include "base/relay.h"
#include "tiles/lane_trees.h"
#include "tiles/outlet.h"
#include "tiles/stages/epilogue.h"

namespace primlib {
namespace {

// The most values that are read at once; primlib/cpu/composite.py keeps to it.
constexpr int64_t kPiece = 4096;
constexpr double kNanosecondsPerVector = 0.5;

// An operator folds the `term` of each Element that it reads.
template <class T, bool kSquares = false>
struct Terms {
  using Element = T;
  static Vec term(Vec x) { return kSquares ? x * x : x; }
};
template <class T, bool kSquares>
struct Add : Terms<T, kSquares> {
  static constexpr float kIdentity = 0;
  static Vec apply(Vec total, Vec x) { return total + x; }
};
struct Multiply : Terms<float> {
  static constexpr float kIdentity = 1;
  static Vec apply(Vec total, Vec x) { return total * x; }
};
struct Least : Terms<float> {
  static constexpr float kIdentity = kInfinity;
  static Vec apply(Vec total, Vec x) { return x != x ? x : min(x, total); }
};
template <class T>
struct Greatest : Terms<T> {
  static constexpr float kIdentity = -kInfinity;
  static Vec apply(Vec total, Vec x) { return max_or_nan(x, total); }
};

template <class Operator>
using Elements = const typename Operator::Element*;

// The first `lanes` terms, and the identity after them.
template <class Operator>
PRIMLIB_INLINE Vec load_terms(Elements<Operator> from, int lanes) {
  const Vec terms = Operator::term(load_lanes(from, lanes));
  if (lanes == kLanes || Operator::kIdentity == 0) return terms;
  return first_lanes(lanes) ? terms : splat(Operator::kIdentity);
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
PRIMLIB_INLINE Vec fold_run(Elements<Operator> terms, int64_t count) {
  constexpr int kChains = 4;
  Vec total = splat(Operator::kIdentity);
  if (count >= kChains * kLanes) {
    Vec chains[kChains] = {total, total, total, total};
    for (; count >= kChains * kLanes; count -= kChains * kLanes, terms += kChains * kLanes) {
      // A sum's own loads run far enough ahead.
      for (int i = 0; Operator::kIdentity != 0 && i < kChains; ++i) fetch_ahead(terms + i * kLanes);
      unrolled<kChains>([&](int i) {
        chains[i] = Operator::apply(chains[i], load_terms<Operator>(terms + i * kLanes, kLanes));
      });
    }
    total = Operator::apply(Operator::apply(chains[0], chains[1]),
                            Operator::apply(chains[2], chains[3]));
  }
  for_each_vector(count, [&](int64_t at, int lanes) {
    if (Operator::kIdentity != 0) fetch_ahead(terms + at);
    total = Operator::apply(total, load_terms<Operator>(terms + at, lanes));
  });
  return total;
}

// Lane i has the result of row i. Rows share their shuffles, which are most of a short row's work.
template <class Operator>
Vec fold_rows(Elements<Operator> terms, int64_t count) {
  Vec runs[kLanes];
#pragma GCC unroll 1
  for (int i = 0; i < kLanes; ++i) runs[i] = fold_run<Operator>(terms + i * count, count);
  return combine_lanes_of_each(runs, [](Vec a, Vec b) { return Operator::apply(a, b); });
}

// Folds `count` terms, which are lines of `width` that lie `stride` apart, into `totals`.
template <class Operator>
void fold_lines(Elements<Operator> terms, int64_t count, int64_t width, int64_t stride,
                float* totals) {
  const auto fold = [&]<int kLines>(std::integral_constant<int, kLines>) {
    // The next lines, unless they would push these out of L1.
    const int64_t lead = width <= kPiece / 4 ? kLines * stride : kPiece / 16;
    for_each_vector(std::min(width, count), [&](int64_t at, int lanes) {
      Vec total = load(totals + at);
      unrolled<kLines>([&](int line) {
        __builtin_prefetch(terms + line * stride + at + lead);
        total = Operator::apply(total, load_terms<Operator>(terms + line * stride + at, lanes));
      });
      store(totals + at, total);
    });
    terms += kLines * stride, count -= kLines * width;
  };
  while (count >= 4 * width) fold(std::integral_constant<int, 4>{});
  while (count > 0) fold(std::integral_constant<int, 1>{});
}

// Leaves a total for each kCount neighbours among the vectors `vector(at)`.
template <class Operator, int kCount, class Vector>
PRIMLIB_INLINE void fold_neighbours(Range places, float* totals, Vector vector) {
  for (int64_t at = places.begin; at < places.end; at += kCount * kLanes) {
    Vec vectors[kCount];
    unrolled<kCount>([&](int i) { vectors[i] = vector(at + i * kLanes); });
    const auto apply = [](Vec a, Vec b) { return Operator::apply(a, b); };
    store(totals + at / kCount, combine_lanes_of_each<kCount>(vectors, apply));
  }
}

// Folds the last line of blocks, in which only `channels` count, and then each block. If it is the
// only line, `totals` start with nothing in them.
template <class Operator>
void fold_blocks(Elements<Operator> terms, int64_t width, int block, int channels, bool is_only,
                 float* totals) {
  const auto vector = [&](int64_t at, int lanes) {
    const Ints is_real = ((lane_indices() + int32_t(at)) & (block - 1)) < channels;
    const Vec total = is_only ? splat(Operator::kIdentity) : load(totals + at);
    return is_real ? Operator::apply(total, load_terms<Operator>(terms + at, lanes)) : total;
  };
  const int64_t whole = width & -(4 * kLanes);
  fold_neighbours<Operator, 4>({0, whole}, totals, [&](int64_t at) { return vector(at, kLanes); });
  fold_neighbours<Operator, 4>({whole, width}, totals, [&](int64_t at) {
    return vector(at, std::clamp<int64_t>(width - at, 0, kLanes));
  });
  for (int size = 4; size < block; size *= 2) {
    fold_neighbours<Operator, 2>({0, width / size}, totals,
                                 [&](int64_t at) { return load(totals + at); });
  }
}

class Fold : public Kernel {
 public:
  explicit Fold(const Plan& plan)
      : outer_(plan["outer"].integer()),
        length_(plan["length"].integer()),
        inner_(plan["inner"].integer()),
        part_(plan["part"].integer()),
        parts_(std::max<int64_t>(divide_up(length_, part_), 1)),
        abreast_(plan["abreast"].integer()),
        block_(plan["block"].integer()),
        last_channels_(plan["last_channels"].integer()),
        item_bytes_(plan["item_bytes"].integer()),
        divisor_(plan["divisor"].real()) {
    if (!plan["epilogue"].is_none()) epilogue_.emplace(plan["epilogue"]);
    const std::string& name = plan["operator"].text();
    with_float_type(data_type(plan["dtype"]), [&]<class T>(T) {
      fold_ = name == "mul"            ? &Fold::fold<Multiply>
              : name == "min"          ? &Fold::fold<Least>
              : name == "max"          ? &Fold::fold<Greatest<T>>
              : plan["squares"].flag() ? &Fold::fold<Add<T, true>>
                                       : &Fold::fold<Add<T, false>>;
    });
  }

  void run(void* const* buffers) const override { (this->*fold_)(buffers); }

 private:
  template <class Operator>
  void fold(void* const* buffers) const {
    inner_ == 1 ? fold_along<Operator>(buffers) : fold_down<Operator>(buffers);
  }

  // The terms from `offset` on: where they lie, or else in `room`.
  template <class Operator>
  Elements<Operator> terms(void* const* buffers, int64_t offset, int64_t count, float* room) const {
    if (!epilogue_) return static_cast<Elements<Operator>>(buffers[0]) + offset;
    return static_cast<Elements<Operator>>(staged(buffers, offset, count, room));
  }

  const void* staged(void* const* buffers, int64_t offset, int64_t count, float* room) const {
    View operands[Epilogue::kMaxOperands];
    for (size_t i = 0; const DataType type : epilogue_->operand_types()) {
      operands[i] = {advance(buffers[2 + i], type, offset), 0, 1};
      ++i;
    }
    const View source{advance(buffers[0], epilogue_->source_type(), offset), 0, 1};
    if (count) epilogue_->apply(source, {room, 0, 1}, operands, 1, count);
    return room;
  }

  PRIMLIB_INLINE auto divided(auto total) const { return divisor_ == 1 ? total : total / divisor_; }

  double nanoseconds(int64_t count) const {
    return (count / kLanes + 4) * kNanosecondsPerVector * (epilogue_ ? 3 : 1);
  }

  template <class Operator>
  void fold_along(void* const* buffers) const {
    float* dst = static_cast<float*>(buffers[1]);
    parallel_relay(
        outer_ * parts_, nanoseconds(part_), part_ * item_bytes_, [&](int64_t task, int64_t end) {
          alignas(64) float room[kPiece];
          while (task < end) {
            const int64_t start = task % parts_ * part_, count = std::min(part_, length_ - start);
            const int64_t rows = parts_ > 1  ? 1
                                 : epilogue_ ? std::min(end - task, kPiece / part_)
                                             : end - task;
            auto* row =
                terms<Operator>(buffers, task / parts_ * length_ + start, rows * count, room);
            const int64_t stop = task + rows;
            for (; task + kLanes <= stop; task += kLanes, row += kLanes * count) {
              store(dst + task, divided(fold_rows<Operator>(row, count)));
            }
            for (; task < stop; ++task, row += count) {
              dst[task] = divided(fold_lanes<Operator>(fold_run<Operator>(row, count)));
            }
          }
        });
  }

  template <class Operator>
  void fold_down(void* const* buffers) const {
    const int64_t pieces = divide_up(inner_, kPiece);
    const int64_t piece = divide_up(inner_, pieces * block_) * block_;
    parallel_relay(outer_ * parts_ * pieces, nanoseconds(part_ * piece),
                   part_ * piece * item_bytes_, [&](int64_t task, int64_t end) {
                     for (; task < end; ++task) {
                       const int64_t column = task % pieces * piece;
                       fold_columns<Operator>(buffers, task / pieces, column,
                                              std::min(piece, inner_ - column));
                     }
                   });
  }

  // Narrow rows are taken `abreast_` at a time, as one line.
  template <class Operator>
  void fold_columns(void* const* buffers, int64_t result, int64_t column, int64_t columns) const {
    if (columns <= 0) return;
    alignas(64) float room[kPiece], totals[kPiece + 4 * kLanes];
    const int64_t first = result % parts_ * part_, width = abreast_ * columns;
    const int64_t last = std::min(length_, first + part_) - (block_ > 1);
    const auto lines = [&](int64_t row, int64_t count) {
      const int64_t offset = (result / parts_ * length_ + row) * inner_ + column;
      return terms<Operator>(buffers, offset, count, room);
    };
    const bool is_one_block = block_ > 1 && last == first;
    if (!is_one_block) std::fill_n(totals, width + 4 * kLanes, Operator::kIdentity);
    // Only whole rows follow on from each other, to be converted together.
    const int64_t at_once = !epilogue_ ? part_ : columns < inner_ ? 1 : kPiece / width * abreast_;
    for (int64_t row = first; row < last; row += at_once) {
      const int64_t count = std::min(at_once, last - row) * columns;
      fold_lines<Operator>(lines(row, count), count, width, abreast_ * inner_, totals);
    }
    if (block_ > 1) {
      const int channels = last + 1 == length_ ? last_channels_ : block_;
      fold_blocks<Operator>(lines(last, columns), columns, block_, channels, is_one_block, totals);
    }
    float* dst = static_cast<float*>(buffers[1]) + (result * inner_ + column) / block_;
    for_each_vector(columns / block_, [&](int64_t at, int lanes) {
      Vec total = load(totals + at);
      for (int64_t i = columns; i < width; i += columns) {
        total = Operator::apply(total, load(totals + i + at));
      }
      store_lanes(dst + at, divided(total), lanes);
    });
  }

  int64_t outer_, length_, inner_, part_, parts_, abreast_, block_, last_channels_, item_bytes_;
  float divisor_;
  std::optional<Epilogue> epilogue_;
  void (Fold::*fold_)(void* const*) const;
};

PRIMLIB_KERNEL(Fold);

}  // namespace
}  // namespace primlib
