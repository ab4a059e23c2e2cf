// The vocabulary of portable.h on AArch64's NEON.
#pragma once

#include <arm_neon.h>

#include "simd/types.h"

namespace primlib {

constexpr int kRegisters = 32;
constexpr bool kFusedMultiplyAdd = true;

PRIMLIB_INLINE Vec fma(Vec a, Vec b, Vec c) { return vfmaq_f32(c, a, b); }
PRIMLIB_INLINE Vec max(Vec a, Vec b) { return vbslq_f32(vcgtq_f32(a, b), a, b); }
PRIMLIB_INLINE Vec min(Vec a, Vec b) { return vbslq_f32(vcltq_f32(a, b), a, b); }
PRIMLIB_INLINE Vec sqrt(Vec v) { return vsqrtq_f32(v); }
PRIMLIB_INLINE Vec round(Vec v) { return vrndnq_f32(v); }

PRIMLIB_INLINE Vec load_first(const float* from, int count) {
  Vec v = vdupq_n_f32(0);
  if (count > 0) v = vld1q_lane_f32(from, v, 0);
  if (count > 1) v = vld1q_lane_f32(from + 1, v, 1);
  if (count > 2) v = vld1q_lane_f32(from + 2, v, 2);
  if (count > 3) v = vld1q_lane_f32(from + 3, v, 3);
  return v;
}
PRIMLIB_INLINE void store_first(float* to, Vec v, int count) {
  if (count > 0) vst1q_lane_f32(to, v, 0);
  if (count > 1) vst1q_lane_f32(to + 1, v, 1);
  if (count > 2) vst1q_lane_f32(to + 2, v, 2);
  if (count > 3) vst1q_lane_f32(to + 3, v, 3);
}

// These cores detect a run of whole-line stores and bypass the caches by themselves.
PRIMLIB_INLINE void stream(float* to, Vec v) { vst1q_f32(to, v); }
PRIMLIB_INLINE void stream_fence() {}

PRIMLIB_INLINE Ints widen(const int8_t* from) {
  return vmovl_s16(vget_low_s16(vmovl_s8(vcreate_s8(load_as<uint32_t>(from)))));
}
PRIMLIB_INLINE Ints widen(const uint8_t* from) {
  return Ints(vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(load_as<uint32_t>(from))))));
}
PRIMLIB_INLINE Ints widen(const uint16_t* from) { return Ints(vmovl_u16(vld1_u16(from))); }

PRIMLIB_INLINE void narrow(int8_t* to, Ints v) {
  const int16x4_t words = vmovn_s32(v);
  store_as(to, vget_lane_s32(vreinterpret_s32_s8(vmovn_s16(vcombine_s16(words, words))), 0));
}
PRIMLIB_INLINE void narrow(uint8_t* to, Ints v) { narrow(reinterpret_cast<int8_t*>(to), v); }
PRIMLIB_INLINE void narrow(uint16_t* to, Ints v) { vst1_u16(to, vmovn_u32(uint32x4_t(v))); }

PRIMLIB_INLINE Vec load(const Half* from) { return vcvt_f32_f16(load_as<float16x4_t>(from)); }
PRIMLIB_INLINE void store(Half* to, Vec v) { store_as(to, vcvt_f16_f32(v)); }

}  // namespace primlib
