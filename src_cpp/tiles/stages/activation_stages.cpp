// The eltwise functions, forward. NaN stays NaN in all of them.
#include "simd/activations.h"
#include "tiles/stages/power_stage.h"

namespace primlib {
namespace {

using P = Parameters;

// Without a slope -inf gives 0, where the product would be NaN.
void relu(const StageBlock& block) {
  if (block.alpha == 0) return choosing_stage<[](P, Vec x) { return max(Vec{}, x); }>(block);
  stage<[](P p, Vec x) { return (x > 0.0f) ? x : x * p.alpha; }>(block);
}

Vec elu(P p, Vec x) { return x > 0.0f ? x : expm1(max(splat(-18.0f), x)) * p.alpha; }
Vec linear(P p, Vec x) { return fma(x, splat(p.alpha), splat(p.beta)); }
Vec hardsigmoid(P p, Vec x) { return clamp(linear(p, x), 0.0f, 1.0f); }

Vec gelu_tanh(P, Vec x) {
  return x / inverse_logistic(x * polynomial(x * x, kGeluLinear, kGeluCubic));
}

Vec huber(P p, Vec x) {
  const Vec slope = clamp(x, -p.alpha, p.alpha);
  return slope * fma(slope, splat(-0.5f), x) * p.beta;
}

Vec soft_relu(P p, Vec x) {
  const Vec scaled = x * p.alpha;
  return fma(log1p(exp_normal(-abs(scaled))), splat(1 / p.alpha), scaled > 0.0f ? x : Vec{});
}

template <Power kPower>
struct ScaledPower {
  static Vec apply(P p, Vec x) { return kPower(x, p.beta) * p.alpha; }
};

constexpr NamedStage kStages[] = {
    {"abs", choosing_stage<[](P, Vec x) { return abs(x); }>},
    {"clip", stage<[](P p, Vec x) { return clamp(x, p.alpha, p.beta); }>},
    {"divide", stage<[](P p, Vec x) { return x / p.alpha; }>},
    {"elu", stage<elu>},
    {"erf", stage<[](P, Vec x) { return erf(x); }>},
    {"exp", stage<[](P, Vec x) { return exp(x); }>},
    {"gelu_erf", stage<[](P, Vec x) { return x * normal_curve(x).value; }>},
    {"gelu_tanh", stage<gelu_tanh>},
    {"hardshrink", stage<[](P p, Vec x) { return abs(x) <= p.alpha ? Vec{} : x; }>},
    {"hardsigmoid", stage<hardsigmoid>},
    {"hardswish", stage<[](P p, Vec x) { return x * hardsigmoid(p, x); }>},
    {"huber", stage<huber>},
    {"linear", stage<linear>},
    {"log", stage<[](P, Vec x) { return log(x); }>},
    {"logistic", stage<[](P, Vec x) { return logistic(x); }>},
    {"mish", stage<[](P, Vec x) { return x * mish_curve(x).value; }>},
    {"pow", [](const StageBlock& block) { power_stage<ScaledPower>(block, block.beta); }},
    {"relu", relu},
    {"round", stage<[](P, Vec x) { return round(x); }>},
    {"soft_relu", stage<soft_relu>},
    {"softshrink", stage<[](P p, Vec x) { return x - clamp(x, -p.alpha, p.alpha); }>},
    {"sqrt", stage<[](P, Vec x) { return sqrt(x); }>},
    {"square", stage<[](P, Vec x) { return x * x; }>},
    {"swish", stage<[](P p, Vec x) { return x / inverse_logistic(x * p.alpha); }>},
    {"tanh", stage<[](P, Vec x) { return tanh(x); }>},
    {"threshold", stage<[](P p, Vec x) { return x <= p.alpha ? splat(p.beta) : x; }>},
};

}  // namespace

std::span<const NamedStage> activation_stages() { return kStages; }

}  // namespace primlib
