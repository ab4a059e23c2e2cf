// All that is particular to the hardware. Every kernel's text starts with this, and nothing else in
// this folder holds PTX. NVIDIA's own 16-bit headers would triple the time that a compilation
// takes.

__device__ inline float half_to_float(unsigned short bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

// Two values at a time, the first in the low half: that form runs at four times the rate.
__device__ inline unsigned floats_to_halves(float low, float high) {
  unsigned bits;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  return bits;
}

__device__ inline unsigned floats_to_bfloats(float low, float high) {
  unsigned bits;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  return bits;
}

// The launch gives the size.
__device__ inline void* shared_memory() {
  extern __shared__ __align__(16) char shared_bytes[];
  return shared_bytes;
}

#if __CUDA_ARCH__ >= 900
// A cluster's blocks run together and can read each other's shared memory.
__device__ inline void cluster_arrive() {
  asm volatile("barrier.cluster.arrive.aligned;" ::: "memory");
}

__device__ inline void cluster_wait() {
  asm volatile("barrier.cluster.wait.aligned;" ::: "memory");
}

template <class T>
__device__ inline const T* in_cluster_block(const T* shared, int rank) {
  const T* remote;
  asm("mapa.u64 %0, %1, %2;" : "=l"(remote) : "l"(shared), "r"(rank));
  return remote;
}
#endif
