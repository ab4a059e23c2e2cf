// Summarises each row, then writes it. The file that includes this one first defines KERNEL_NAME,
//   Summary, with a static merge(a, b), whose default value merges with any to no effect;
//   summarise(tile, summaries), which leaves the same in all the threads of a group;
//   finish(tile, summaries, constants).
//
// A row that fits the registers of a block, or of a cluster of CLUSTER blocks, is read once. A
// longer one is cut into chunks: one launch summarises them, and a second reads them again.

struct Arguments {
  RowLayout layout;
  Divisor chunks;  // the blocks that share a row in this launch
  Index tiles_per_chunk;
  Index partials;  // the summaries of a row that lie in the last buffer
  Constants constants;
};

using Summaries = Summary[kRows];

__device__ inline Summary merge_summaries(Summary a, Summary b) { return Summary::merge(a, b); }

#if CLUSTER > 1
#define CLUSTER_DIMS __cluster_dims__(CLUSTER, 1, 1)

// The caller ends with cluster_wait(), since a block must outlive the reads of its shared memory.
__device__ inline void merge_cluster(const RowTile& tile, Summaries& summaries) {
  static_assert(kTeam == kThreads);
  Summary* slots = static_cast<Summary*>(shared_memory()) + threadIdx.x % kColumns;
#pragma unroll
  for (int row = 0; row < kRows; ++row) {
    if (tile.member == 0) slots[row * kColumns] = summaries[row];
  }
  cluster_arrive();
  cluster_wait();
#pragma unroll
  for (int row = 0; row < kRows; ++row) {
    summaries[row] = merge_slots<CLUSTER>(
        [&](int rank) { return *in_cluster_block(slots + row * kColumns, rank); }, merge_summaries);
  }
  cluster_arrive();
}
#else
#define CLUSTER_DIMS
#endif

__device__ inline void run_once(const Arguments& arguments, const Buffers& buffers) {
  RowTile tile(arguments.layout, buffers, blockIdx.x / CLUSTER);
  Summaries summaries;
  tile.load(blockIdx.x % CLUSTER);
  summarise(tile, summaries);
#if CLUSTER > 1
  merge_cluster(tile, summaries);
#endif
  if (!kReduces || blockIdx.x % CLUSTER == 0) finish(tile, summaries, arguments.constants);
#if CLUSTER > 1
  cluster_wait();
#endif
}

__device__ inline void run_chunk(const Arguments& arguments, const Buffers& buffers) {
  // The second launch runs backwards, to meet first what the first left in the cache.
  const Index block = kPhase == 1 ? blockIdx.x : gridDim.x - 1 - blockIdx.x;
  const Index row_block = arguments.chunks.quotient(block);
  const Index chunk = block - row_block * arguments.chunks.value;
  RowTile tile(arguments.layout, buffers, row_block);
  Summary* partials =
      static_cast<Summary*>(buffers.start[kBuffers - 1]) + tile.index * arguments.partials * kRows;
  Summaries totals;
  const auto add = [&](const Summary* summaries) {
#pragma unroll
    for (int row = 0; row < kRows; ++row) totals[row] = Summary::merge(totals[row], summaries[row]);
  };
  if (kPhase == 2) {
    for (Index i = tile.member; tile.has_row() && i < arguments.partials; i += kGroup) {
      add(partials + i * kRows);
    }
    merge_group(totals, merge_summaries);
  }
  for (Index i = 0; i < arguments.tiles_per_chunk; ++i) {
    if (kPhase == 1 || !kReduces) tile.load(chunk * arguments.tiles_per_chunk + i);
    if (kPhase == 1) {
      Summaries summaries;
      summarise(tile, summaries);
      add(summaries);
    } else {
      finish(tile, totals, arguments.constants);
    }
  }
  if (kPhase == 1 && tile.has_row() && tile.member == 0) {
#pragma unroll
    for (int row = 0; row < kRows; ++row) partials[chunk * kRows + row] = totals[row];
  }
}

extern "C" __global__ void CLUSTER_DIMS __launch_bounds__(kThreads, 1024 / kThreads)
    KERNEL_NAME(const Arguments arguments, const Buffers buffers) {
  if constexpr (kPhase == 0) {
    run_once(arguments, buffers);
  } else {
    run_chunk(arguments, buffers);
  }
}
