// What the emulator's platform.h asks of its scheduler.
#pragma once

struct Dim {
  unsigned x;
};

extern "C" {
extern Dim threadIdx, blockIdx, blockDim, gridDim;

void __syncthreads();
void sync_gang();  // of a cluster, or of a cooperative grid
void announce_post();
void await_post();  // until the next announcement
unsigned exchange_in_warp(unsigned word, int lane);
void* shared_memory_of(int rank_in_gang);
int rank_in_gang();
}
