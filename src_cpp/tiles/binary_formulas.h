// The binary operators, as formulas of stage.h.
#pragma once

#include "tiles/stage.h"

namespace primlib::binary {

PRIMLIB_INLINE Vec one_where(Ints condition) { return Vec(condition & Ints(splat(1.0f))); }

inline Vec add(Parameters, Vec x, Vec y) { return x + y; }
inline Vec sub(Parameters, Vec x, Vec y) { return x - y; }
inline Vec mul(Parameters, Vec x, Vec y) { return x * y; }
inline Vec div(Parameters, Vec x, Vec y) { return x / y; }
inline Vec min(Parameters, Vec x, Vec y) { return x != x ? x : primlib::min(x, y); }
inline Vec max(Parameters, Vec x, Vec y) { return x != x ? x : primlib::max(x, y); }
inline Vec prelu(Parameters, Vec x, Vec slope) { return x > 0.0f ? x : x * slope; }
inline Vec ge(Parameters, Vec x, Vec y) { return one_where(x >= y); }
inline Vec gt(Parameters, Vec x, Vec y) { return one_where(x > y); }
inline Vec le(Parameters, Vec x, Vec y) { return one_where(x <= y); }
inline Vec lt(Parameters, Vec x, Vec y) { return one_where(x < y); }
inline Vec eq(Parameters, Vec x, Vec y) { return one_where(x == y); }
inline Vec ne(Parameters, Vec x, Vec y) { return one_where(x != y); }

}  // namespace primlib::binary
