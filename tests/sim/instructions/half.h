// Converts between double and the two 16-bit floating-point formats.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>

#include "ptx/program.h"

namespace braze::sim {

inline double round_to_integer(double value, Rounding rounding) {
  switch (rounding) {
    case Rounding::zero: return std::trunc(value);
    case Rounding::down: return std::floor(value);
    case Rounding::up: return std::ceil(value);
    default: return std::nearbyint(value);
  }
}

inline double power_of_two(int exponent) {
  return std::bit_cast<double>(static_cast<uint64_t>(exponent + 1023) << 52);
}

class HalfFormat {
 public:
  explicit HalfFormat(Type type)
      : fraction_bits_(type.kind == Type::floating ? 10 : 7),
        min_exponent_(type.kind == Type::floating ? -14 : -126),
        infinity_(0x7fff >> fraction_bits_ << fraction_bits_) {}

  double widen(uint16_t bits) const {
    const int code = bits & 0x7fff;
    if (code > infinity_) return NAN;
    // Subnormals and the first binade share a scale.
    const int binade = std::max(code >> fraction_bits_, 1) - 1;
    const double magnitude = code == infinity_
                                 ? INFINITY
                                 : (code - (binade << fraction_bits_)) *
                                       power_of_two(binade + min_exponent_ - fraction_bits_);
    return bits & 0x8000 ? -magnitude : magnitude;
  }

  uint16_t narrow(double value, Rounding rounding) const {
    if (std::isnan(value)) return 0x7fff;
    const int sign = std::signbit(value) ? 0x8000 : 0;
    if (std::isinf(value)) return sign | infinity_;
    const int biased_exponent = std::bit_cast<uint64_t>(value) >> 52 & 0x7ff;
    const int exponent = std::max(biased_exponent - 1023, min_exponent_);
    const double units =
        round_to_integer(value * power_of_two(fraction_bits_ - exponent), rounding);
    const int code =
        ((exponent - min_exponent_) << fraction_bits_) + static_cast<int>(std::abs(units));
    const bool overflows_to_infinity =
        rounding == Rounding::nearest || rounding == (sign ? Rounding::down : Rounding::up);
    return sign | std::min(code, overflows_to_infinity ? infinity_ : infinity_ - 1);
  }

 private:
  int fraction_bits_, min_exponent_, infinity_;
};

}  // namespace braze::sim
