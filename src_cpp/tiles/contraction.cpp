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

}  // namespace

void contract_batch(const Contraction& job, std::span<const Term> terms) {
  with_type(job.b, [&]<class T>(T) { contract_as<T>(job, terms, Flush{}); });
}

void contract(const Contraction& job) { contract_batch(job, kItself); }

}  // namespace primlib
