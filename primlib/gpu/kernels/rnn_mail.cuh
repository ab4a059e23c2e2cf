// How the blocks of a team hand each other a step's values, with no barrier and no fence. The
// mailbox has a place for every step and starts as zeros. A value is posted in one store, and zero
// as its negative, so a reader need only load until no word is zero. If kIsStepwise, an earlier
// launch has sent all that is read.
#include "rnn_seat.cuh"

constexpr int kLanes = 16 / sizeof(real);

struct alignas(16) Vector {
  real lanes[kLanes];
};

struct Mailed {
  Bits lanes[kLanes];
};

__device__ inline void send(real value, real* place) {
  if (kIsStepwise) return void(*place = value);
  const Bits bits = bits_as<Bits>(value);
  post(reinterpret_cast<Bits*>(place), bits ? bits : Bits(1) << (8 * sizeof(Bits) - 1));
}

// Waits for `rows` rows of kWidth values, padded to whole vectors, and copies them to rows of
// kPitch vectors. A thread has kInFlight loads under way.
template <int kWidth, int kPitch, int kInFlight, class Mail>
__device__ inline void receive(const Mail& mail, int first_row, int rows, Vector* to) {
  constexpr unsigned kSent = kWidth ? (kWidth + kLanes - 1) / kLanes : 1;
  const unsigned count = kWidth ? rows * kSent : 0;
  const Vector* from = reinterpret_cast<const Vector*>(mail.at(first_row));
#pragma unroll 1
  for (unsigned start = threadIdx.x; start < count; start += kThreads * kInFlight) {
    Mailed words[kInFlight];
    for (bool is_missing = true; is_missing;) {
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        const unsigned place = start + i * kThreads;
        const Vector* vector = from + (place < count ? place : start);
        if (kIsStepwise) {
          words[i] = bits_as<Mailed>(*vector);
        } else {
          peek(reinterpret_cast<const Bits*>(vector), words[i].lanes);
        }
      }
      if (kIsStepwise) break;
      is_missing = false;
#pragma unroll
      for (int i = 0; i < kInFlight * kLanes; ++i)
        is_missing |= !words[i / kLanes].lanes[i % kLanes];
      if (is_missing) await_post();
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const unsigned place = start + i * kThreads;
      if (place < count) to[place + place / kSent * (kPitch - kSent)] = bits_as<Vector>(words[i]);
    }
  }
}
