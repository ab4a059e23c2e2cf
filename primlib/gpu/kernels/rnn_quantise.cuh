// Dynamic int8: each row that multiplies weights is first rounded to 255 levels.
#include "types.cuh"

// A whole warp replaces a row by what its quantised form stands for. Ties go away from zero.
__device__ inline void quantise_row(real* row, int width) {
  const int lane = threadIdx.x % 32;
  real peak = 0;
  for (int i = lane; i < width; i += 32) peak = fmax(peak, fabs(row[i]));
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) peak = fmax(peak, from_lane(peak, distance));
  if (peak == 0) return;
  const float scale = 127 / float(peak);
  const real level = peak / 127;
  for (int i = lane; i < width; i += 32) row[i] = roundf(float(row[i]) * scale) * level;
}
