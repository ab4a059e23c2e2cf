// The softmax formulas. Each sums a term along the axis, turns the sum into a factor, and gives its
// results from that. x is src, or dst in a backward pass, where y is diff_dst.
#pragma once

#include <string_view>

#include "simd/math.h"

namespace primlib {

enum class SoftmaxPass { forward, forward_inf_as_zero, log_forward, backward, log_backward };

inline SoftmaxPass softmax_pass(std::string_view name) {
  if (name == "softmax") return SoftmaxPass::forward;
  if (name == "softmax_inf_as_zero") return SoftmaxPass::forward_inf_as_zero;
  if (name == "logsoftmax") return SoftmaxPass::log_forward;
  return name == "logsoftmax_backward" ? SoftmaxPass::log_backward : SoftmaxPass::backward;
}

inline bool is_gradient(SoftmaxPass pass) { return pass >= SoftmaxPass::backward; }

inline bool leaves_terms(SoftmaxPass pass) {
  return pass == SoftmaxPass::forward || pass == SoftmaxPass::forward_inf_as_zero;
}

// What a formula sees. Whatever it leaves unused is never loaded.
struct SoftmaxValues {
  Vec x, y, shift, factor;
};

// e^(x - shift), for x <= shift.
PRIMLIB_INLINE Vec shifted_exp(Vec x, Vec shift) { return exp2_normal((x - shift) * kLog2E); }

// With `kShifts` the shift is the maximum of x, and otherwise 0. With `kLeavesTerms` the terms are
// stored, and `result` gets them back as x.
struct PlainFormula {
  static constexpr bool kShifts = true, kLeavesTerms = true;
  static Vec term(const SoftmaxValues& v) { return shifted_exp(v.x, v.shift); }
  static Vec result(const SoftmaxValues& v) { return v.x * v.factor; }
};

struct LogFormula {
  static constexpr bool kShifts = true, kLeavesTerms = false;
  static Vec term(const SoftmaxValues& v) { return shifted_exp(v.x, v.shift); }
  static Vec result(const SoftmaxValues& v) { return (v.x - v.shift) - v.factor; }
};

struct GradientFormula {
  static constexpr bool kShifts = false, kLeavesTerms = false;
  static Vec term(const SoftmaxValues& v) { return v.x * v.y; }
  static Vec result(const SoftmaxValues& v) { return v.x * (v.y - v.factor); }
};

struct LogGradientFormula {
  static constexpr bool kShifts = false, kLeavesTerms = false;
  static Vec term(const SoftmaxValues& v) { return v.y; }
  static Vec result(const SoftmaxValues& v) {
    return fma(exp_normal(min(splat(89.0f), v.x)), -v.factor, v.y);
  }
};

// Calls `function(Formula{})`.
template <class Function>
PRIMLIB_INLINE void with_formula(SoftmaxPass pass, Function function) {
  if (leaves_terms(pass)) return function(PlainFormula{});
  if (pass == SoftmaxPass::log_forward) return function(LogFormula{});
  if (pass == SoftmaxPass::backward) return function(GradientFormula{});
  function(LogGradientFormula{});
}

// `share` brings terms that were left under a shift of their own to that of the whole axis.
PRIMLIB_INLINE Vec softmax_factor(SoftmaxPass pass, Vec sum, Vec share = splat(1.0f)) {
  if (pass == SoftmaxPass::log_forward) return log(sum);
  if (!leaves_terms(pass)) return sum;
  // Only a row of -inf sums to 0; its terms are 0, and an infinite factor makes them NaN.
  return share / max(splat(pass == SoftmaxPass::forward_inf_as_zero ? 0.5f : 0.0f), sum);
}

}  // namespace primlib
