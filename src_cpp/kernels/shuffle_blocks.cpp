// Transposes the channels, seen as a matrix, of a tensor that has them in blocks. Its buffers are
// the source and dst. Each vector of dst is merged from shuffles of the vectors that it draws on.
#include <numeric>

#include "base/kernel.h"
#include "simd/lookup.h"
#include "tiles/channel_blocks.h"
#include "tiles/long_sum.h"

namespace primlib {
namespace {

constexpr int kMostStrands = 8, kLeadVectors = 8;
constexpr double kNanosecondsPerValue = 0.08;

// What the strands of a bundle take from two of the source. A lane that takes nothing is negative.
struct Term {
  int64_t offsets[2];
  Ints places[kMostStrands];
};

// Strands of dst that share their loads.
struct Bundle {
  std::vector<int64_t> offsets;
  std::vector<int64_t> sources;  // Two for each term.
  std::vector<Term> terms;
};

// Values keep their bits: those of 32 go as floats, and the rest in the low bits of a lane.
template <int kStrands, int kVectors, class T>
PRIMLIB_INLINE void merge(const Bundle& bundle, const T* from, T* to, int64_t step, int lanes) {
  const auto read = [&](const T* place) {
    __builtin_prefetch(place + kLeadVectors * step);
    if constexpr (std::is_same_v<T, float>) {
      return in_register(load_lanes(place, lanes));
    } else {
      T values[kLanes] = {};
      std::memcpy(values, place, lanes * sizeof(T));
      return Vec(widen(values));
    }
  };
  Vec results[kStrands][kVectors] = {};
  for (const Term& term : bundle.terms) {
    unrolled<kVectors>([&](int i) {
      const Vec a = read(from + term.offsets[0] + i * step);
      const Vec b = read(from + term.offsets[1] + i * step);
      unrolled<kStrands>([&](int strand) {
        const Ints places = term.places[strand];
        results[strand][i] = places < 0 ? results[strand][i] : look_up(a, b, places);
      });
    });
  }
  const int count = bundle.offsets.size();
  unrolled<kStrands>([&](int strand) {
    if (strand == kStrands - 1 && count < kStrands) return;
    T* const own = to + bundle.offsets[strand];
    unrolled<kVectors>([&](int i) {
      __builtin_prefetch(own + (i + kLeadVectors) * step);
      if constexpr (std::is_same_v<T, float>) {
        store_lanes(own + i * step, results[strand][i], lanes);
      } else {
        T values[kLanes];
        narrow(values, Ints(results[strand][i]));
        std::memcpy(own + i * step, values, lanes * sizeof(T));
      }
    });
  });
}

// For a bundle of kStrands, or one fewer.
template <int kStrands, class T>
[[gnu::flatten]] void merge_stretch(const Bundle& bundle, const T* from, T* to, int64_t step,
                                    int64_t count) {
  constexpr int kVectors = std::clamp(kRegisters / 2 / kStrands, 1, 4);
  int64_t at = 0;
  for (; at + kVectors * step <= count; at += kVectors * step) {
    merge<kStrands, kVectors>(bundle, from + at, to + at, step, kLanes);
  }
  for (; at < count; at += step) {
    merge<kStrands, 1>(bundle, from + at, to + at, step, std::min<int64_t>(count - at, kLanes));
  }
}

class ShuffleBlocks : public Kernel {
 public:
  explicit ShuffleBlocks(const Plan& plan)
      : blocks_(plan["blocks"]),
        rows_(plan["rows"].integer()),
        item_bytes_(plan["item_bytes"].integer()) {
    // Strands that begin in the same row of the matrix draw on much the same.
    std::vector<int64_t> order(blocks_.strands);
    std::iota(order.begin(), order.end(), 0);
    if (rows_ >= 2 * blocks_.width) {
      std::ranges::stable_sort(order, {}, [&](int64_t it) { return it * blocks_.width % rows_; });
    }
    for (const int64_t strand : order) {
      if (bundles_.empty() || !suits(bundles_.back(), strand)) bundles_.emplace_back();
      add(bundles_.back(), strand);
    }
  }

  void run(void* const* buffers) const override {
    if (item_bytes_ == 1) run<uint8_t>(buffers);
    if (item_bytes_ == 2) run<uint16_t>(buffers);
    if (item_bytes_ == 4) run<float>(buffers);
  }

 private:
  // Calls `visit(lane, channel of the source)` on the lanes of a strand that are not padding.
  template <class Visit>
  void for_each_lane(int64_t strand, Visit visit) const {
    for (int lane = 0; lane < kLanes; ++lane) {
      const int64_t channel = strand * blocks_.width + lane % blocks_.width;
      if (channel >= blocks_.channels) continue;
      visit(lane, channel % rows_ * (blocks_.channels / rows_) + channel / rows_);
    }
  }

  // Whether there is room, and the bundle already loads what half of the strand's lanes need.
  bool suits(const Bundle& bundle, int64_t strand) const {
    int balance = 0;
    for_each_lane(strand, [&](int, int64_t source) {
      balance += std::ranges::count(bundle.sources, source / blocks_.width) ? 1 : -1;
    });
    return balance >= 0 && bundle.offsets.size() < kMostStrands;
  }

  void add(Bundle& bundle, int64_t strand) const {
    const int width = blocks_.width, member = bundle.offsets.size();
    bundle.offsets.push_back(blocks_.offset_of(strand));
    for_each_lane(strand, [&](int lane, int64_t source) {
      const int64_t own = source / width, offset = blocks_.offset_of(own);
      const size_t index = std::ranges::find(bundle.sources, own) - bundle.sources.begin();
      if (index == bundle.sources.size()) bundle.sources.push_back(own);
      if (index == 2 * bundle.terms.size()) {
        bundle.terms.push_back({{offset, offset}, {}});
        std::ranges::fill(bundle.terms.back().places, Ints{} - 1);
      }
      Term& term = bundle.terms[index / 2];
      term.offsets[index % 2] = offset;
      term.places[member][lane] = index % 2 * kLanes + lane / width * width + source % width;
    });
  }

  template <class T>
  void run(void* const* buffers) const {
    static constexpr std::array kLoops{merge_stretch<2, T>, merge_stretch<4, T>,
                                       merge_stretch<6, T>, merge_stretch<8, T>};
    const auto visit = [&](int64_t index, int64_t at, int64_t count) {
      const Bundle& bundle = bundles_[index];
      kLoops[(bundle.offsets.size() - 1) / 2](bundle, static_cast<const T*>(buffers[0]) + at,
                                              static_cast<T*>(buffers[1]) + at, blocks_.step,
                                              count);
    };
    blocks_.for_each_stretch(bundles_.size(), sizeof(T), kNanosecondsPerValue, visit);
  }

  ChannelBlocks blocks_;
  int64_t rows_, item_bytes_;
  std::vector<Bundle> bundles_;
};

PRIMLIB_KERNEL(ShuffleBlocks);

}  // namespace
}  // namespace primlib
