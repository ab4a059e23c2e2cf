// Turns a chunk of attention's dot products into weights. A group of kGroup threads shares a row.
//
// Forward may leave the row's peak and sum in the workspace. If kIsBackward it reads them there,
// and also turns the gradients of the weights into those of the dot products. The host defines the
// types, kThreads, kHasMask, kHasLengths and kHasWorkspace.
#include "functions.cuh"
#include "nest.cuh"
#include "share.cuh"

enum { kMask, kWorkspace, kDst, kDiffDst, kTensors };

struct Arguments {
  Nest<4, kTensors> rows;  // over queries, the group, heads and the batch
  PerTensor<kTensors> column_strides;
  Index first_query, first_sample;
  Index queries, keys, value_features;  // of the whole problem
  Index columns, pitch;                 // of the chunk
  Index is_causal, aligns_last;
  double scale;
};

struct Buffers {
  const real* dots;
  Weight* weights;
  const real* diff_weights;
  Weight* diff_dots;
  const int* lengths;
  const Mask* mask;
  real* workspace;
  const Dst* dst;
  const DiffDst* diff_dst;
};

__device__ inline real added(Mask value) {
  if constexpr (kSame<Mask, bool>) return convert<real>(value) != 0 ? 0 : -infinity();
  return convert<real>(value);
}

__device__ inline Index visible_keys(const Arguments& a, const int* lengths, Index query,
                                     Index sample) {
  const Index length = kHasLengths ? lengths[a.first_sample + sample] : a.keys;
  const Index diagonal = a.first_query + query + 1 + (a.aligns_last ? length - a.queries : 0);
  const Index seen = a.is_causal && diagonal < length ? diagonal : length;
  return seen < a.columns ? seen : a.columns;
}

extern "C" __global__ void __launch_bounds__(kThreads, 1024 / kThreads)
    attention_weights(const Arguments a, const Buffers buffers) {
  const Index index = Index(blockIdx.x) * (kThreads / kGroup) + threadIdx.x / kGroup;
  const bool has_row = index < a.rows.count;
  const Index row = has_row ? index : 0, start = row * a.pitch, member = threadIdx.x % kGroup;
  const auto place = a.rows.locate(row);
  const auto at = [&](int tensor, Index column) {
    return place.offsets.of[tensor] + column * a.column_strides.of[tensor];
  };
  const Index seen = visible_keys(a, buffers.lengths, place.counters[0], place.counters[3]);
  const Share visible{member, seen}, all{member, has_row ? a.columns : 0};
  const real scale = a.scale;
  const auto score = [&](Index key) {
    return scale * buffers.dots[start + key] + (kHasMask ? added(buffers.mask[at(kMask, key)]) : 0);
  };

  real peak, sum;
  const auto power = [&](Index key) { return quick_exp(score(key) - peak); };
  if constexpr (kIsBackward) {
    peak = buffers.workspace[at(kWorkspace, 0)];
    sum = buffers.workspace[at(kWorkspace, 1)];
  } else {
    peak = visible.merged(-infinity(), score, [](real x, real y) { return fmax(x, y); });
    peak = peak == -infinity() ? 0 : peak;
    sum = visible.sum(power);
    if (kHasWorkspace && has_row && member == 0) {
      buffers.workspace[at(kWorkspace, 0)] = peak;
      buffers.workspace[at(kWorkspace, 1)] = sum;
    }
  }
  const real share = sum == 0 ? 0 : 1 / sum;
  all.store(buffers.weights + start,
            [&](Index key) { return key < seen ? power(key) * share : 0; });

  if constexpr (kIsBackward) {
    const real mean = Share{member, a.value_features}.sum([&](Index column) {
      return convert<real>(buffers.dst[at(kDst, column)]) *
             convert<real>(buffers.diff_dst[at(kDiffDst, column)]);
    });
    all.store(buffers.diff_dots + start, [&](Index key) {
      return key < seen ? scale * share * power(key) * (buffers.diff_weights[start + key] - mean)
                        : 0;
    });
  }
}
