// How the blocks of a team hand each other a step's values, with no barrier and no fence. The
// mailbox has a place for every step and starts as zeros. A value is posted in one store, and zero
// as its negative, so a reader need only load until no word is zero.
#include "rnn_seat.cuh"

constexpr int kLanes = 16 / sizeof(real);

struct alignas(16) Vector {
  real lanes[kLanes];
};

__device__ inline void send(real value, real* place) {
  const Bits bits = bits_as<Bits>(value);
  post(reinterpret_cast<Bits*>(place), bits ? bits : Bits(1) << (8 * sizeof(Bits) - 1));
}

// Waits for `rows` rows of `width` values, padded to whole vectors, and copies them to rows of
// kPitch vectors. A thread has kInFlight loads under way.
template <int kPitch, int kInFlight>
__device__ inline void receive(const real* first, int stride, int rows, int width, Vector* to) {
  for (int start = threadIdx.x; start < rows * kPitch; start += kThreads * kInFlight) {
    const auto is_sent = [=](unsigned place) {
      return place < rows * kPitch && place % kPitch * kLanes < width;
    };
    struct {
      Bits lanes[kLanes];
    } words[kInFlight];
    for (bool is_missing = true; is_missing;) {
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        const unsigned place = start + i * kThreads;
        const real* from = first + (place / kPitch * stride + place % kPitch * kLanes);
        if (is_sent(place)) peek(reinterpret_cast<const Bits*>(from), words[i].lanes);
      }
      is_missing = false;
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
#pragma unroll
        for (const Bits& word : words[i].lanes)
          is_missing |= is_sent(start + i * kThreads) && !word;
      }
      if (is_missing) await_post();
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (is_sent(start + i * kThreads)) to[start + i * kThreads] = bits_as<Vector>(words[i]);
    }
  }
}
