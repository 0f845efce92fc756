// f32 and f64 arithmetic. An approximate instruction gives the host's accurate result.
#include "instructions/lanewise.h"

namespace braze::sim {
namespace {

// Orders -0 before +0, and passes over a NaN unless told to keep it.
template <bool is_max, bool keeps_nan, class T>
T extreme(T a, T b) {
  if (std::isnan(a)) return keeps_nan ? a : b;
  if (std::isnan(b)) return keeps_nan ? b : a;
  const bool a_is_less = a < b || (a == b && std::signbit(a));
  return a_is_less == is_max ? b : a;
}

template <class T, bool is_max, bool keeps_nan>
bool decode_extreme(Statement& s) {
  static constexpr auto pick = extreme<is_max, keeps_nan, T>;
  if (keeps_nan) s.require_target(80);
  if (s.instruction.sources.size() < 3) return lanewise(s, [](T a, T b) { return pick(a, b); });
  s.require_target(100);
  return lanewise(s, [](T a, T b, T c) { return pick(pick(a, b), c); });
}

template <class T>
bool decode_test(Statement& s) {
  switch (s.take_one({"finite", "infinite", "number", "notanumber", "normal", "subnormal"})) {
    case 0: return lanewise(s, [](T a) { return std::isfinite(a); });
    case 1: return lanewise(s, [](T a) { return std::isinf(a); });
    case 2: return lanewise(s, [](T a) { return !std::isnan(a); });
    case 3: return lanewise(s, [](T a) { return std::isnan(a); });
    case 4: return lanewise(s, [](T a) { return std::isnormal(a) || a == 0; });
    default: return lanewise(s, [](T a) { return std::fpclassify(a) == FP_SUBNORMAL; });
  }
}

template <class T>
bool decode_exact(Statement& s) {
  const std::string_view op = s.opcode;
  if (op == "neg") return lanewise(s, [](T a) { return -a; });
  if (op == "abs") return lanewise(s, [](T a) { return std::abs(a); });
  if (op == "copysign") return lanewise(s, [](T sign, T a) { return std::copysign(a, sign); });
  if (op == "testp") return decode_test<T>(s);
  if (op == "min" || op == "max") {
    if (sizeof(T) == 4 && s.take("NaN")) {
      return op == "max" ? decode_extreme<T, true, true>(s) : decode_extreme<T, false, true>(s);
    }
    return op == "max" ? decode_extreme<T, true, false>(s) : decode_extreme<T, false, false>(s);
  }
  const bool has_rounding = s.take_rounding();
  s.instruction.saturates = s.take("sat");
  if (op == "add") return lanewise(s, [](T a, T b) { return a + b; });
  if (op == "sub") return lanewise(s, [](T a, T b) { return a - b; });
  if (op == "mul") return lanewise(s, [](T a, T b) { return a * b; });
  if (op == "div" && (has_rounding || s.take("full"))) {
    return lanewise(s, [](T a, T b) { return a / b; });
  }
  if (!has_rounding) return false;
  if (op == "fma" || op == "mad") {
    return lanewise(s, [](T a, T b, T c) { return std::fma(a, b, c); });
  }
  if (op == "rcp") return lanewise(s, [](T a) { return 1 / a; });
  if (op == "sqrt") return lanewise(s, [](T a) { return std::sqrt(a); });
  return false;
}

bool decode_approximate_f32(Statement& s) {
  const std::string_view op = s.opcode;
  if (op == "div") {
    // The hardware multiplies by a reciprocal that underflows to zero for a huge divisor.
    return lanewise(
        s, [](float a, float b) { return std::abs(b) > 0x1p126F ? a * (0 * (1 / b)) : a / b; });
  }
  if (op == "rcp") return lanewise(s, [](float a) { return 1 / a; });
  if (op == "sqrt") return lanewise(s, [](float a) { return std::sqrt(a); });
  if (op == "rsqrt") return lanewise(s, [](float a) -> float { return 1 / std::sqrt(double{a}); });
  if (op == "ex2") return lanewise(s, [](float a) { return std::exp2(a); });
  if (op == "lg2") return lanewise(s, [](float a) { return std::log2(a); });
  if (op == "sin") return lanewise(s, [](float a) { return std::sin(a); });
  if (op == "cos") return lanewise(s, [](float a) { return std::cos(a); });
  if (op == "tanh") return lanewise(s, [](float a) { return std::tanh(a); });
  return false;
}

// The .approx.ftz.f64 forms read and write only the upper word.
double upper_word(double value) {
  return std::isnan(value) ? value : from_bits<double>(to_bits(value) >> 32 << 32);
}

bool decode_approximate_f64(Statement& s) {
  if (s.opcode == "rcp" && s.instruction.flushes) {
    return lanewise(s, [](double a) { return upper_word(1 / upper_word(a)); });
  }
  if (s.opcode != "rsqrt") return false;
  if (!s.instruction.flushes) {
    return lanewise(s, [](double a) -> double { return 1 / sqrtl(a); });
  }
  return lanewise(s, [](double a) { return upper_word(1 / std::sqrt(upper_word(a))); });
}

}  // namespace

bool decode_float(Statement& statement) {
  if (!statement.last_type().value_or(Type{}).is_float()) return false;
  statement.instruction.flushes = statement.take("ftz");
  const bool known = with_float_type(statement.take_type(), [&]<class T>(T) {
    if (!statement.take("approx")) return decode_exact<T>(statement);
    return sizeof(T) == 4 ? decode_approximate_f32(statement) : decode_approximate_f64(statement);
  });
  if (!known) statement.refuse();
  return true;
}

}  // namespace braze::sim
