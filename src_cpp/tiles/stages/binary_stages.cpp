// The stages that combine the value (x) with operands.
#include "tiles/stages/stage_loop.h"

namespace primlib {
namespace {

using P = Parameters;

Vec one_where(Ints condition) { return Vec(condition & Ints(splat(1.0f))); }

// `old` is what dst held; alpha is the scale and beta the zero point.
Vec sum(P p, Vec x, Vec old) { return fma(old - p.beta, splat(p.alpha), x); }

Vec select(P, Vec x, Vec other, Vec condition) { return condition != 0.0f ? x : other; }
Vec select_by_sign(P, Vec x, Vec other, Vec sign) { return sign > 0.0f ? other : x; }

constexpr NamedStage kStages[] = {
    {"add", short_stage<[](P, Vec x, Vec y) { return x + y; }>},
    {"sub", short_stage<[](P, Vec x, Vec y) { return x - y; }>},
    {"scaled_sub", stage<[](P p, Vec x, Vec y) { return (x - y) * p.alpha; }>},
    {"mul", short_stage<[](P, Vec x, Vec y) { return x * y; }>},
    {"scaled_mul", stage<[](P p, Vec x, Vec y) { return x * (y * p.alpha); }>},
    {"div", short_stage<[](P, Vec x, Vec y) { return x / y; }>},
    {"min", choosing_stage<[](P, Vec x, Vec y) { return x != x ? x : min(x, y); }>},
    {"max", choosing_stage<[](P, Vec x, Vec y) { return x != x ? x : max(x, y); }>},
    {"ge", stage<[](P, Vec x, Vec y) { return one_where(x >= y); }>},
    {"gt", stage<[](P, Vec x, Vec y) { return one_where(x > y); }>},
    {"le", stage<[](P, Vec x, Vec y) { return one_where(x <= y); }>},
    {"lt", stage<[](P, Vec x, Vec y) { return one_where(x < y); }>},
    {"eq", stage<[](P, Vec x, Vec y) { return one_where(x == y); }>},
    {"ne", stage<[](P, Vec x, Vec y) { return one_where(x != y); }>},
    {"to_bool", stage<[](P, Vec x) { return one_where(x != 0.0f); }>},
    {"prelu", short_stage<[](P, Vec x, Vec y) { return (x > 0.0f) ? x : x * y; }>},
    {"select", stage<select>},
    {"select_by_sign", stage<select_by_sign>},
    {"sum", stage<sum>},
};

}  // namespace

std::span<const NamedStage> binary_stages() { return kStages; }

}  // namespace primlib
