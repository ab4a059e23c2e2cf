// int8: each row that multiplies weights is first rounded to 8 bits.
#include "types.cuh"

// The static scheme's one scale and zero point. Where `Level` is a float, nothing is changed.
class LevelGrid {
 public:
  static constexpr bool kIsUsed = sizeof(Level) == 1;

  template <class Scale, class ZeroPoint>
  __device__ LevelGrid(const Scale& scale, const ZeroPoint& zero_point)
      : scale_(kIsUsed && scale.is_given() ? scale.get(true, 0) : 1),
        zero_point_(zero_point.get(kIsUsed, 0)) {}

  __device__ real scale() const { return scale_; }

  // How far from the zero point lies what a tensor of type T holds, or the level nearest to it.
  template <class T = real>
  __device__ real steps(real held) const {
    if (!kIsUsed) return held;
    return (sizeof(T) == 1 ? held : real(convert<Level>(stored<Level>(held)))) - zero_point_;
  }

  template <class T = real>
  __device__ real snapped(real held) const {
    return steps<T>(held) * scale_;
  }

  // What a tensor of type T holds for `value`, before it saturates.
  template <class T>
  __device__ real stored(real value) const {
    return sizeof(T) == 1 ? rint(value / scale_) + zero_point_ : value;
  }

 private:
  real scale_, zero_point_;
};

// The dynamic scheme: a whole warp replaces a row by what its quantised form stands for.
// Ties go away from zero.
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
