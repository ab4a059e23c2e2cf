// A batch of sequences, and how threads share a pass over it.
//
// Sequences are ranked from the longest, so those that still run at a step are the first ranks and
// the finished ones cost nothing. Step s of a sequence is its time s, or length - 1 - s in reverse.
#pragma once

#include <algorithm>

#include "base/function_ref.h"
#include "base/scratch.h"
#include "tiles/contraction/contraction.h"
#include "tiles/rnn/named_view.h"

namespace primlib {

class Sequences {
 public:
  // Throws std::invalid_argument for a length outside [0, steps].
  Sequences(const NamedView& lengths, Buffers buffers, int64_t steps, int64_t batch);

  int64_t batch() const { return batch_; }
  int64_t index(int64_t rank) const { return entries_[rank].index; }
  int64_t length(int64_t rank) const { return entries_[rank].length; }
  int64_t time(int64_t rank, int64_t step, bool reverse) const {
    return reverse ? length(rank) - 1 - step : step;
  }

  // How many sequences are longer than `step`.
  int64_t running(int64_t step) const {
    if (batch_ == 0 || step < length(batch_ - 1)) return batch_;
    const auto runs = [&](const Entry& entry) { return entry.length > step; };
    return std::partition_point(entries_.data(), entries_.data() + batch_, runs) - entries_.data();
  }

  // The tape has a row for each step that runs, in the order of steps and then of ranks.
  int64_t rows() const { return entries_[0].rows_from_here; }
  int64_t first_row(int64_t step) const {
    const int64_t count = running(step);
    return count * step + entries_[count].rows_from_here;
  }
  int64_t step_of(int64_t row) const {
    int64_t step = 0;
    for (int64_t end = length(0); end - step > 1;) {
      const int64_t middle = (step + end) / 2;
      (first_row(middle) <= row ? step : end) = middle;
    }
    return step;
  }

 private:
  struct Entry {
    int64_t index, length, rows_from_here;
  };

  int64_t batch_;
  Scratch<Entry> entries_;
};

constexpr int64_t round_up(int64_t count, int64_t unit) { return (count + unit - 1) / unit * unit; }

// Slices meet at the edge of a panel that is nearest to an even cut.
inline Range slice_of(int64_t width, int64_t slices, int64_t slice) {
  if (slices == 1) return {0, width};
  const auto edge = [&](int64_t index) {
    const int64_t nearest = (width * index / slices + kPanel / 2) / kPanel * kPanel;
    return index == slices ? width : std::min(nearest, width / kPanel * kPanel);
  };
  return {edge(slice), edge(slice + 1)};
}

// `count` sequences that go through the steps together: every `stride`-th from rank `first`.
struct Group {
  int64_t first, stride, count;
};

// One thread's part of a pass: a group, and one slice of the hidden units. The threads of the other
// slices see the same `shared` memory.
struct Share : Group {
  int64_t pass, slice, slices;
  const Team* team;
  float* shared;
  bool backwards;  // Goes through the weights in the opposite order.

  int64_t rank(int64_t row) const { return first + row * stride; }
  // How many of the first `ranks` it holds.
  int64_t rows(int64_t ranks) const {
    return stride == 1 ? std::clamp<int64_t>(ranks - first, 0, count)
                       : divide_up(ranks - first, stride);
  }

  Range columns(int64_t width) const { return slice_of(width, slices, slice); }

  // Waits for the other slices.
  void meet() const {
    if (slices > 1) team->barrier();
  }
};

constexpr double kProductsPerNanosecond = 7 * kLanes;

// What sharing out needs to know of the passes that one kernel runs.
struct PassCost {
  int64_t passes, hidden;
  bool may_slice;
  int64_t step_values;    // The weights that each step goes through again.
  int64_t input_values;   // Those that many steps share a trip through.
  int64_t weight_bytes;   // Of one of them.
  int64_t shared_floats;  // For each sequence.
};

// Calls `body` for shares that cover every pass, sequence and hidden unit.
void share_passes(const Sequences& sequences, const PassCost& cost, bool backwards,
                  FunctionRef<const Share&> body);

}  // namespace primlib
