// The products of attention. They are small, and near the diagonal each strip of rows has a shape
// of its own, so the contraction tile's set-up would take much of their time.
//
// One factor is always the lines of a panel: kPanelRows floats each, with a lane for each query.
// The rows of b and c are whole vectors.
#pragma once

#include "simd/vec.h"

namespace primlib {

// The sums of a tile fill three quarters of the registers.
constexpr int kStripRows = kRegisters / 4, kStripVectors = 3;
constexpr int kPanelRows = kStripVectors * kLanes;

template <class T>
struct Matrix {
  T* data;
  int64_t stride;

  Matrix from(int64_t row, int64_t column = 0) const {
    return {data + row * stride + column, stride};
  }
  operator Matrix<const T>() const { return {data, stride}; }
};

// c (+)= a * b, for at most kStripRows rows of a and c.
struct Strip {
  int rows;
  int64_t vectors, depth;
  Matrix<const float> b;
  Matrix<float> c;
};

void multiply_rows(const Strip& strip, Matrix<const float> a, bool accumulate);

// The same where each float of a and b stands for a `Pair`, and the product is times `factor`.
void multiply_pairs(const Strip& strip, Matrix<const float> a, bool accumulate, float factor);

// The rows of a are lanes of `lines`. Unless `decays` is null, row i of c is first multiplied by
// decays[i], and then added to.
void multiply_lanes(const Strip& strip, const float* lines, const float* decays);

}  // namespace primlib
