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

// Words that blocks of a cooperative grid hand each other. A post orders no other access.
__device__ inline void post(unsigned* place, unsigned word) {
  asm volatile("st.relaxed.gpu.global.u32 [%0], %1;" ::"l"(place), "r"(word));
}

__device__ inline void post(unsigned long long* place, unsigned long long word) {
  asm volatile("st.relaxed.gpu.global.u64 [%0], %1;" ::"l"(place), "l"(word));
}

__device__ inline void peek(const unsigned* place, unsigned (&words)[4]) {
  asm volatile("ld.relaxed.gpu.global.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "l"(place));
}

__device__ inline void peek(const unsigned long long* place, unsigned long long (&words)[2]) {
  asm volatile("ld.relaxed.gpu.global.v2.u64 {%0, %1}, [%2];"
               : "=l"(words[0]), "=l"(words[1])
               : "l"(place));
}

// Stands between two peeks at a word that has yet to be posted. The hardware needs no pause.
__device__ inline void await_post() {}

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
