// The eltwise functions, backward: diff_src from diff_dst (dy) and either src (x) or dst (y).
// Where a function is flat its gradient is 0 whatever dy holds.
#include "simd/activations.h"
#include "tiles/stages/power_stage.h"

namespace primlib {
namespace {

using P = Parameters;

Vec abs_gradient(P, Vec x, Vec dy) { return dy * (abs(x) > 0.0f ? with_sign(splat(1), x) : Vec{}); }
Vec clip(P p, Vec x, Vec dy) { return ((x > p.alpha) & (x <= p.beta)) ? dy : Vec{}; }
Vec clip_v2(P p, Vec x, Vec dy) { return ((x > p.alpha) & (x < p.beta)) ? dy : Vec{}; }
Vec shrink(P p, Vec x, Vec dy) { return abs(x) <= p.alpha ? Vec{} : dy; }
Vec huber(P p, Vec x, Vec dy) { return dy * (clamp(x, -p.alpha, p.alpha) * p.beta); }
Vec elu(P p, Vec x, Vec dy) { return x > 0.0f ? dy : dy * p.alpha * exp_normal(min(Vec{}, x)); }
Vec elu_from_dst(P p, Vec y, Vec dy) { return y > 0.0f ? dy : dy * (y + p.alpha); }

Vec threshold(P p, Vec x, Vec dy) { return x <= p.alpha ? Vec{} : dy; }

void relu(const StageBlock& block) {
  if (block.alpha == 0) return choosing_stage<threshold>(block);
  stage<[](P p, Vec x, Vec dy) { return (x > 0.0f) ? dy : dy * p.alpha; }>(block);
}

// The slope of x * curve(g(x)), given x * g'(x).
Vec product_slope(Curve curve, Vec inner) { return fma(curve.slope, inner, curve.value); }

Vec gelu_tanh(P, Vec x, Vec dy) {
  // The slope is 0 or 1 long before this, and the cube must not overflow.
  x = clamp(x, -1e6f, 1e6f);
  const Curve curve = logistic_curve(x * polynomial(x * x, kGeluLinear, kGeluCubic));
  return dy * product_slope(curve, x * polynomial(x * x, kGeluLinear, 3 * kGeluCubic));
}

Vec swish(P p, Vec x, Vec dy) {
  return dy * product_slope(logistic_curve(x * p.alpha), x * p.alpha);
}

Vec hardsigmoid(P p, Vec x, Vec dy) {
  const Vec line = fma(x, splat(p.alpha), splat(p.beta));
  return ((line > 0.0f) & (line < 1.0f)) ? dy * p.alpha : Vec{};
}

Vec hardswish(P p, Vec x, Vec dy) {
  const Vec line = fma(x, splat(p.alpha), splat(p.beta));
  return line <= 0.0f ? Vec{} : line >= 1.0f ? dy : dy * fma(x, splat(p.alpha), line);
}

template <Power kPower>
struct PowerGradient {
  static Vec apply(P p, Vec x, Vec dy) {
    return p.beta == 0 ? Vec{} : dy * (kPower(x, p.beta - 1) * (p.alpha * p.beta));
  }
};

constexpr NamedStage kStages[] = {
    {"abs_backward", stage<abs_gradient>},
    {"clip_backward", stage<clip>},
    {"clip_v2_backward", stage<clip_v2>},
    {"clip_v2_use_dst_for_bwd_backward", stage<clip_v2>},
    {"elu_backward", stage<elu>},
    {"elu_use_dst_for_bwd_backward", stage<elu_from_dst>},
    {"exp_backward", stage<[](P, Vec x, Vec dy) { return dy * exp(x); }>},
    {"exp_use_dst_for_bwd_backward", stage<[](P, Vec y, Vec dy) { return dy * y; }>},
    {"gelu_erf_backward",
     stage<[](P, Vec x, Vec dy) { return dy * product_slope(normal_curve(x), x); }>},
    {"gelu_tanh_backward", stage<gelu_tanh>},
    {"hardshrink_backward", stage<shrink>},
    {"hardsigmoid_backward", stage<hardsigmoid>},
    {"hardswish_backward", stage<hardswish>},
    {"huber_backward", stage<huber>},
    {"linear_backward", stage<[](P p, Vec, Vec dy) { return dy * p.alpha; }>},
    {"log_backward", stage<[](P, Vec x, Vec dy) { return dy / x; }>},
    {"logistic_backward", stage<[](P, Vec x, Vec dy) { return dy * logistic_curve(x).slope; }>},
    {"logistic_use_dst_for_bwd_backward",
     stage<[](P, Vec y, Vec dy) { return dy * y * (1.0f - y); }>},
    {"mish_backward", stage<[](P, Vec x, Vec dy) { return dy * product_slope(mish_curve(x), x); }>},
    {"pow_backward",
     [](const StageBlock& block) { power_stage<PowerGradient>(block, block.beta - 1); }},
    {"relu_backward", relu},
    {"relu_use_dst_for_bwd_backward", relu},
    {"soft_relu_backward", stage<[](P p, Vec x, Vec dy) { return dy * logistic(x * p.alpha); }>},
    {"softshrink_backward", stage<shrink>},
    {"sqrt_backward", stage<[](P, Vec x, Vec dy) { return dy / (2.0f * sqrt(x)); }>},
    {"sqrt_use_dst_for_bwd_backward", stage<[](P, Vec y, Vec dy) { return dy / (2.0f * y); }>},
    {"square_backward", stage<[](P, Vec x, Vec dy) { return dy * (2.0f * x); }>},
    {"swish_backward", stage<swish>},
    {"tanh_backward",
     stage<[](P, Vec x, Vec dy) { return dy * (4.0f * logistic_curve(x + x).slope); }>},
    {"tanh_use_dst_for_bwd_backward",
     stage<[](P, Vec y, Vec dy) { return dy * ((1.0f - y) * (1.0f + y)); }>},
    {"threshold_backward", stage<threshold>},
};

}  // namespace

std::span<const NamedStage> gradient_stages() { return kStages; }

}  // namespace primlib
