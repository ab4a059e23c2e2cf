#include "tiles/contraction.h"

#include "tiles/contraction_tile.h"

namespace primlib {
namespace {

// The ending of a tile whose sums are f32.
struct Flush {
  static constexpr int64_t c_bytes() { return sizeof(float); }

  template <class Tile>
  PRIMLIB_INLINE void operator()(Tile& tile, const Contraction& job, bool accumulate, int64_t,
                                 int64_t column) const {
    tile.finish(accumulate, job.bias ? job.bias + column : nullptr, job.rectifies);
    tile.store_sums();
  }
};

template <int kRows>
void sweep_halves(const Contraction& job) {
  Prefetcher idle({}, 0, 0);
  Contraction part = job;
  Strips strips{part, kItself, idle, 0, 1, false};
  while ((part.columns = strips.column + 2 * kLanes) <= job.columns) {
    sweep<float, kRows, 2>(strips, Flush{});
  }
  part.columns = job.columns;
  if (strips.column < job.columns) sweep<float, kRows, 1>(strips, Flush{});
}

}  // namespace

void contract_in_one_strip(const Contraction& job) {
  if constexpr (suits_one_strip(8)) job.rows == 8 ? sweep_halves<8>(job) : sweep_halves<7>(job);
}

void contract_batch(const Contraction& job, std::span<const Term> terms) {
  with_type(job.b, [&]<class T>(T) { contract_as<T>(job, terms, Flush{}); });
}

void contract(const Contraction& job) { contract_batch(job, kItself); }

}  // namespace primlib
