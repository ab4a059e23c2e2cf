#include "tiles/rnn/sequences.h"

#include <stdexcept>
#include <string>

#include "base/cpu_info.h"

namespace primlib {
namespace {

// The most sequences that go through the steps together; it bounds the scratch memory.
constexpr int64_t kMostRows = 128;

// Rates of one Zen 5 core. Only their ratios decide anything.
constexpr double kNearBytesPerNanosecond = 190, kFarBytesPerNanosecond = 100;
// The part of the second-level cache whose weights a step finds there.
constexpr double kKeptPart = 0.75;
constexpr double kCellNanoseconds = 10.0 / kLanes, kStepNanoseconds = 50;
// What slices pay at each step, and for each hidden unit of each row, on cores that share no cache.
constexpr double kMeetingNanoseconds = 400, kExchangeNanoseconds = 0.15;

// Fetching weights and multiplying them overlap, but for a part of the shorter.
double overlapped(double one, double other) {
  return std::max(one, other) + 0.3 * std::min(one, other);
}

// The time for one thread to take one of `groups` through one of `slices` of a pass.
double nanoseconds(const Sequences& sequences, const PassCost& cost, int64_t groups,
                   int64_t slices) {
  int64_t widest = 0;
  for (int64_t slice = 0; slice < slices; ++slice) {
    widest = std::max(widest, slice_of(cost.hidden, slices, slice).size());
  }
  const double part = double(widest) / std::max<int64_t>(cost.hidden, 1);
  const double steps = sequences.length(0);
  const double rows =
      double(sequences.rows()) / sequences.batch() * divide_up(sequences.batch(), groups);
  const auto product = [&](int64_t values, double trips) {
    const double bytes = part * values * cost.weight_bytes;
    const double near = std::min(bytes, kKeptPart * cache_sizes().l2);
    const double trip = near / kNearBytesPerNanosecond + (bytes - near) / kFarBytesPerNanosecond;
    return overlapped(rows * part * values / kProductsPerNanosecond, trips * trip);
  };
  const double cells = steps * kStepNanoseconds + rows * part * cost.hidden * kCellNanoseconds;
  const double meetings = steps * kMeetingNanoseconds + rows * cost.hidden * kExchangeNanoseconds;
  return product(cost.step_values, steps) + product(cost.input_values, 1) + cells +
         (slices > 1 ? meetings : 0);
}

// Equal lengths go in runs, whose memory is apart. Others are dealt out, to even the work.
Group group_of(const Sequences& sequences, int64_t groups, int64_t group) {
  const int64_t batch = sequences.batch();
  const Range ranks = split_evenly(batch, groups, group);
  const int64_t count = ranks.end - ranks.begin;
  if (sequences.length(0) == sequences.length(batch - 1)) return {ranks.begin, 1, count};
  return {group, groups, count};
}

// Passes side by side where the team divides among them, as they meet equally often.
void share_slices(const Sequences& sequences, int threads, int64_t groups, int64_t floats,
                  int64_t passes, bool backwards, FunctionRef<const Share&> body) {
  const Scratch<float> shared(passes * floats);
  parallel_team(threads, [&](const Team& team) {
    const int64_t abreast = team.size() % passes == 0 ? passes : 1, slices = team.size() / abreast;
    for (int64_t pass = team.rank() / slices; pass < passes; pass += abreast) {
      for (int64_t group = 0; group < groups; ++group) {
        if (group > 0) team.barrier();
        body({group_of(sequences, groups, group), pass, team.rank() % slices, slices, &team,
              &shared[pass * floats], backwards});
      }
    }
  });
}

}  // namespace

Sequences::Sequences(const NamedView& lengths, Buffers buffers, int64_t steps, int64_t batch)
    : batch_(batch), entries_(batch + 1) {
  for (int64_t n = 0; n < batch; ++n) {
    const int64_t length = lengths ? load_as<int32_t>(lengths.at(buffers, 0, 0, n)) : steps;
    if (length < 0 || length > steps) {
      throw std::invalid_argument("seq_lengths[" + std::to_string(n) + "] is " +
                                  std::to_string(length) + "; expected 0 to " +
                                  std::to_string(steps));
    }
    entries_[n] = {n, length, 0};
  }
  if (lengths) {
    std::sort(entries_.data(), entries_.data() + batch, [](const Entry& a, const Entry& b) {
      return a.length != b.length ? a.length > b.length : a.index < b.index;
    });
  }
  entries_[batch] = {};
  for (int64_t rank = batch - 1; rank >= 0; --rank) {
    entries_[rank].rows_from_here = entries_[rank].length + entries_[rank + 1].rows_from_here;
  }
}

void share_passes(const Sequences& sequences, const PassCost& cost, bool backwards,
                  FunctionRef<const Share&> body) {
  const int64_t batch = sequences.batch(), passes = cost.passes;
  if (batch == 0) return;
  const auto floats = [&](int64_t groups) {
    return round_up(batch, groups) / groups * cost.shared_floats;
  };
  const int64_t fewest = round_up(batch, kMostRows) / kMostRows;
  const double alone = passes * fewest * nanoseconds(sequences, cost, fewest, 1);
  const int threads = threads_for(alone);

  // Threads take either whole sequences and never wait, or slices and read fewer weights.
  int64_t groups = fewest;
  if (threads > 1) {
    const int64_t abreast = threads % passes == 0 ? passes : 1, each = threads / abreast;
    groups = std::min(batch, round_up(fewest, each));
    const int64_t turns = round_up(passes * groups, threads) / threads;
    const int64_t slices = std::min(each, round_up(cost.hidden, kPanel) / kPanel);
    if (slices > 1 && cost.may_slice &&
        passes / abreast * fewest * nanoseconds(sequences, cost, fewest, slices) <
            turns * nanoseconds(sequences, cost, groups, 1)) {
      return share_slices(sequences, abreast * slices, fewest, floats(fewest), passes, backwards,
                          body);
    }
  }
  parallel_for(passes * groups, alone / (passes * groups), [&](int64_t begin, int64_t end) {
    const Scratch<float> shared(floats(groups));
    for (int64_t turn = begin; turn < end; ++turn) {
      const int64_t task = backwards ? begin + end - 1 - turn : turn;
      body({group_of(sequences, groups, task % groups), task / groups, 0, 1, nullptr, shared.data(),
            backwards});
    }
  });
}

}  // namespace primlib
