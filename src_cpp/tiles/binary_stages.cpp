// The stages that combine the value (x) with operands.
#include "tiles/binary_formulas.h"

namespace primlib {
namespace {

using P = Parameters;

// `old` is what dst held; alpha is the scale and beta the zero point.
Vec sum(P p, Vec x, Vec old) { return fma(old - p.beta, splat(p.alpha), x); }

Vec select(P, Vec x, Vec other, Vec condition) { return condition != 0.0f ? x : other; }
Vec select_by_sign(P, Vec x, Vec other, Vec sign) { return sign > 0.0f ? other : x; }

constexpr NamedStage kStages[] = {
    {"add", stage<binary::add>},
    {"sub", stage<binary::sub>},
    {"scaled_sub", stage<[](P p, Vec x, Vec y) { return (x - y) * p.alpha; }>},
    {"mul", stage<binary::mul>},
    {"scaled_mul", stage<[](P p, Vec x, Vec y) { return x * (y * p.alpha); }>},
    {"div", stage<binary::div>},
    {"min", stage<binary::min>},
    {"max", stage<binary::max>},
    {"ge", stage<binary::ge>},
    {"gt", stage<binary::gt>},
    {"le", stage<binary::le>},
    {"lt", stage<binary::lt>},
    {"eq", stage<binary::eq>},
    {"ne", stage<binary::ne>},
    {"to_bool", stage<[](P, Vec x) { return binary::one_where(x != 0.0f); }>},
    {"prelu", stage<binary::prelu>},
    {"select", stage<select>},
    {"select_by_sign", stage<select_by_sign>},
    {"sum", stage<sum>},
};

}  // namespace

std::span<const NamedStage> binary_stages() { return kStages; }

}  // namespace primlib
