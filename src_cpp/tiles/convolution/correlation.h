// The gradient of a convolution's weights: sums over pixels of each input times each output.
//
// The inputs of a pixel follow one another, so a tile addresses any number of them from one
// register, and can be as tall as few outputs need. A last few outputs share each vector with four
// inputs. The outputs are copied into the first-level cache by the first tile that reads them.
#pragma once

#include <span>

#include "tiles/contraction/contraction.h"

namespace primlib {

// For each run, each i below `inputs` and each j below `columns`, which are at most a panel:
//
//   c[run.b + i * c_step + j] (+)= sum over the lines, and over p below `pixels`, of
//                                  a[run.a + line.a + p * a_step + i] * b[line.b + p * b_step + j]
//
// Sums go through c after each kLongestChain pixels. The rest of c's last vector may become zero.
struct Correlation {
  const float *a, *b;
  float* c;
  int64_t a_step, b_step, c_step;
  std::span<const Term> runs, lines;
  int64_t inputs, pixels, columns;
  bool accumulate;
  bool in_pairs;            // Whether each f32 of a and b stands for a `Pair` of pixels.
  Upcoming next_a, next_b;  // What it fetches meanwhile.
};

void correlate(const Correlation& job);

}  // namespace primlib
