#if defined(KERF_FUNCTIONS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KERF_FUNCTIONS_INL_H
#undef KERF_FUNCTIONS_INL_H
#else
#define KERF_FUNCTIONS_INL_H
#endif

#include "model/graph/ops/dropout.h"
#include "worker/kernels/cpu/simd-inl.h"

// Functions of each lane. Unlike Highway's own they keep a NaN, so that a diverged run shows.
HWY_BEFORE_NAMESPACE();
namespace kerf::cpu::HWY_NAMESPACE {

// e^x = power * (1 + r * series), for x from -86 to about 0.
struct ExpParts {
  Vec power, r, series;
};

HWY_INLINE ExpParts split_exp(Vec x) {
  // Adding this rounds to an integer, and leaves that integer plus the exponent's bias in the low bits.
  const Vec rounder = splat(0x1.8p23F + 127);
  const Vec shifted = hn::MulAdd(x, splat(1.44269504F), rounder);
  const Vec n = shifted - rounder;
  const Vec r = hn::MulAdd(n, splat(2.12194440e-4F), hn::NegMulAdd(n, splat(0.693359375F), x));  // x - n ln 2
  Vec series = hn::MulAdd(r, splat(1.0F / 720), splat(1.0F / 120));
  series = hn::MulAdd(series, r, splat(1.0F / 24));
  series = hn::MulAdd(series, r, splat(1.0F / 6));
  series = hn::MulAdd(series, r, splat(0.5F));
  series = hn::MulAdd(series, r, splat(1));
  return {hn::BitCast(Floats{}, hn::ShiftLeft<23>(hn::BitCast(Words{}, shifted))), r, series};
}

// e^x for x up to about 0, to 2 units in the last place. It never returns a denormal.
HWY_INLINE Vec exp_of_negative(Vec x) {
  const ExpParts e = split_exp(x);
  return hn::IfThenZeroElse(x < splat(-86), hn::MulAdd(e.series, e.r, splat(1)) * e.power);
}

// e^x - 1 for x up to 0, which stays accurate near 0.
HWY_INLINE Vec expm1_of_negative(Vec x) {
  const ExpParts e = split_exp(x);
  return hn::IfThenElse(x < splat(-86), splat(-1), hn::MulAdd(e.series * e.r, e.power, e.power - splat(1)));
}

HWY_INLINE Vec sigmoid(Vec x) {
  const Vec small = exp_of_negative(hn::Neg(hn::Abs(x)));
  return hn::IfThenElse(x < splat(0), small, splat(1)) / (splat(1) + small);
}

HWY_INLINE Vec tanh(Vec x) {
  const Vec less_one = expm1_of_negative(splat(-2) * hn::Abs(x));
  return hn::CopySign(less_one / (less_one + splat(2)), x);
}

// Dropout::mix of each lane.
HWY_INLINE hn::Vec<Words> mixed(hn::Vec<Words> x) {
  x = hn::Mul(hn::Xor(x, hn::ShiftRight<16>(x)), hn::Set(Words{}, Dropout::kFirstMixer));
  x = hn::Mul(hn::Xor(x, hn::ShiftRight<15>(x)), hn::Set(Words{}, Dropout::kSecondMixer));
  return hn::Xor(x, hn::ShiftRight<16>(x));
}

// Dropout::factor, of row_key + column * kColumnStep in each lane.
HWY_INLINE Vec dropout_factors(const Dropout& dropout, hn::Vec<Words> x) {
  const hn::RebindToSigned<Floats> integers;
  const auto bits = hn::BitCast(integers, hn::ShiftRight<8>(mixed(x)));
  const auto dropped = bits < hn::Set(integers, static_cast<int32_t>(dropout.threshold));
  return hn::IfThenZeroElse(hn::RebindMask(Floats{}, dropped), splat(dropout.kept));
}

}  // namespace kerf::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
