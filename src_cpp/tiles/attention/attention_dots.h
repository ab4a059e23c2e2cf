// The scores of a few queries on keys that are contiguous, in their own type.
#pragma once

#include "tiles/attention/attention_tile.h"
#include "tiles/convert.h"

namespace primlib {

// scores(row, key) = the sum over `features` of queries(row, feature) * keys(key, feature). The
// rows of `queries` end in zeros up to whole vectors, and those of `scores` have room for whole
// vectors.
struct Dots {
  int64_t rows, count, features;
  Matrix<const float> queries;
  DataType type;
  View keys;
  Matrix<float> scores;
};

void score_by_dots(const Dots& job);

}  // namespace primlib
