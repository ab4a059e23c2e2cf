// Stages that take and give the bits of s32 values, which f32 would round above 2^24. Results
// saturate, and a quotient rounds to the nearest, ties to even.
#include <algorithm>
#include <cmath>
#include <functional>

#include "tiles/stages/stage_loop.h"

namespace primlib {
namespace {

using P = Parameters;

constexpr int32_t kHighest = std::numeric_limits<int32_t>::max();

Vec relu(P p, Vec bits) {
  const Ints x = Ints(bits);
  return Vec(x > 0 ? x : p.alpha == 0 ? Ints{} : to_integers<int32_t>(to_floats(x) * p.alpha));
}

Vec clip(P p, Vec bits) {
  const Ints low = to_integers<int32_t>(splat(p.alpha)), high = to_integers<int32_t>(splat(p.beta));
  const Ints raised = Ints(bits) < low ? low : Ints(bits);
  return Vec(raised > high ? high : raised);
}

Vec size(P, Vec bits) {
  const Bits size = Ints(bits) < 0 ? -Bits(bits) : Bits(bits);
  return Vec(size - (size >> 31));
}

// A result that has wrapped round is some 2^32 away from what f32 makes of it.
template <class Operator>
Vec saturating(P, Vec x, Vec y) {
  const Ints wrapped = Ints(Operator{}(Bits(x), Bits(y)));
  const Vec rough = Operator{}(to_floats(Ints(x)), to_floats(Ints(y)));
  return Vec(abs(rough - to_floats(wrapped)) < 0x1p31f ? wrapped : (rough < 0.0f) ^ kHighest);
}

Vec divide(P, Vec x, Vec y) {
  Ints result{};
  for (int lane = 0; lane < kLanes; ++lane) {
    const double quotient = std::rint(static_cast<double>(Ints(x)[lane]) / Ints(y)[lane]);
    result[lane] = quotient == quotient ? std::clamp<double>(quotient, ~kHighest, kHighest) : 0;
  }
  return Vec(result);
}

constexpr NamedStage kStages[] = {
    {"abs_s32", stage<size>},
    {"clip_s32", stage<clip>},
    {"relu_s32", stage<relu>},
    {"add_s32", stage<saturating<std::plus<>>>},
    {"sub_s32", stage<saturating<std::minus<>>>},
    {"mul_s32", stage<saturating<std::multiplies<>>>},
    {"div_s32", stage<divide>},
    {"min_s32", stage<[](P, Vec x, Vec y) { return Ints(x) < Ints(y) ? x : y; }>},
    {"max_s32", stage<[](P, Vec x, Vec y) { return Ints(x) < Ints(y) ? y : x; }>},
    {"ge_s32", stage<[](P, Vec x, Vec y) { return Vec(-(Ints(x) >= Ints(y))); }>},
    {"gt_s32", stage<[](P, Vec x, Vec y) { return Vec(-(Ints(x) > Ints(y))); }>},
    {"le_s32", stage<[](P, Vec x, Vec y) { return Vec(-(Ints(x) <= Ints(y))); }>},
    {"lt_s32", stage<[](P, Vec x, Vec y) { return Vec(-(Ints(x) < Ints(y))); }>},
    {"eq_s32", stage<[](P, Vec x, Vec y) { return Vec(-(Ints(x) == Ints(y))); }>},
    {"ne_s32", stage<[](P, Vec x, Vec y) { return Vec(-(Ints(x) != Ints(y))); }>},
};

}  // namespace

std::span<const NamedStage> exact_stages() { return kStages; }

}  // namespace primlib
