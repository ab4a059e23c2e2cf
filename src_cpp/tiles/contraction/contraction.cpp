#include "tiles/contraction/contraction.h"

#include "tiles/contraction/contraction_tile.h"

namespace primlib {
namespace {

template <int kRows>
void sweep_halves(const Contraction& job) {
  Prefetcher idle({}, 0, 0);
  Contraction part = job;
  Strips strips{part, kItself, idle, 0, 1, false};
  while ((part.columns = strips.column + 2 * kLanes) <= job.columns) {
    sweep<float, kRows, 2>(strips);
  }
  part.columns = job.columns;
  if (strips.column < job.columns) sweep<float, kRows, 1>(strips);
}

}  // namespace

void contract_in_one_strip(const Contraction& job) {
  if constexpr (suits_one_strip(8)) job.rows == 8 ? sweep_halves<8>(job) : sweep_halves<7>(job);
}

void contract_batch(const Contraction& job, std::span<const Term> terms) {
  with_type(job.b, [&]<class T>(T) { contract_as<T>(job, terms); });
}

void contract(const Contraction& job) { contract_batch(job, kItself); }

}  // namespace primlib
