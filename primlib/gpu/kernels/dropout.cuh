// Dropout's counter-based generator, as primlib/core/dropout.py defines it.

// MurmurHash3's finaliser.
__device__ inline unsigned mix(unsigned bits) {
  bits = (bits ^ bits >> 16) * 0x85ebca6b;
  bits = (bits ^ bits >> 13) * 0xc2b2ae35;
  return bits ^ bits >> 16;
}

// The draws of one row.
struct Draws {
  unsigned key, least_kept;

  __device__ Draws(unsigned seed, unsigned stream, unsigned row, unsigned least)
      : key(mix(mix(mix(seed) + stream) + row)), least_kept(least) {}

  __device__ bool keeps(unsigned column) const {
    return mix(key + column * 0x9e3779b9) >> 8 >= least_kept;
  }
};
