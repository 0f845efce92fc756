// Lifts a function of scalars to a handler over the active lanes of a warp.
#pragma once

#include <bit>
#include <cmath>
#include <limits>
#include <type_traits>
#include <utility>

#include "instructions/statement.h"
#include "machine/warp.h"

namespace braze::sim {

template <class T>
T from_bits(uint64_t bits) {
  if constexpr (std::is_same_v<T, float>) {
    return std::bit_cast<float>(static_cast<uint32_t>(bits));
  } else if constexpr (std::is_same_v<T, double>) {
    return std::bit_cast<double>(bits);
  } else if constexpr (std::is_same_v<T, bool>) {
    return bits & 1;
  } else {
    return static_cast<T>(bits);
  }
}

template <class T>
uint64_t to_bits(T value) {
  if constexpr (std::is_same_v<T, float>) {
    // The GPU's f32 arithmetic has one NaN, and it is not the host's.
    return std::isnan(value) ? 0x7fffffff : std::bit_cast<uint32_t>(value);
  } else if constexpr (std::is_same_v<T, double>) {
    return std::bit_cast<uint64_t>(value);
  } else {
    return static_cast<uint64_t>(value);
  }
}

// What .ftz does to an operand or a result.
template <class T>
T flushed(T value, bool flushes = true) {
  if constexpr (std::is_floating_point_v<T>) {
    if (flushes && std::abs(value) < std::numeric_limits<T>::min())
      return std::copysign(T{0}, value);
  }
  return value;
}

// What .sat does to a floating-point result.
template <class T>
T saturated(T value, bool saturates) {
  if constexpr (std::is_floating_point_v<T>) {
    if (saturates) return value > 0 ? std::min<T>(value, 1) : 0;
  }
  return value;
}

// Writes value(lane) to the active lanes of a register. `value` must have no side effects, and may
// read that register only in its own lane.
template <class Value>
void assign(Warp& warp, Operand result, Mask mask, Value value) {
  Row& row = warp.registers[result.index];
  if (mask == all_lanes) {
#pragma omp simd
    for (int lane = 0; lane < warp_size; ++lane) row[lane] = value(lane);
  } else {
    for (const int lane : Lanes(mask)) row[lane] = value(lane);
  }
}

template <class Function, class... Arguments, size_t... I>
void run_lanewise(Warp& warp, const Instruction& instruction, Mask mask,
                  std::index_sequence<I...>) {
  const std::array rows{warp.row(instruction.sources[I]).data()...};
  if constexpr ((std::is_floating_point_v<Arguments> || ...)) {
    if (instruction.flushes || instruction.saturates) {
      for (const int lane : Lanes(mask)) {
        const bool flushes = instruction.flushes;
        const auto value = Function{}(flushed(from_bits<Arguments>(rows[I][lane]), flushes)...);
        warp.registers[instruction.results[0].index][lane] =
            to_bits(saturated(flushed(value, flushes), instruction.saturates));
      }
      return;
    }
  }
  assign(warp, instruction.results[0], mask,
         [&](int lane) { return to_bits(Function{}(from_bits<Arguments>(rows[I][lane])...)); });
}

template <class Function, class Result, class... Arguments>
void set_lanewise(Statement& statement, Result (Function::*)(Arguments...) const) {
  statement.expect_operands(1, sizeof...(Arguments));
  statement.instruction.run = [](Warp& warp, const Instruction& instruction, Mask mask) {
    run_lanewise<Function, Arguments...>(warp, instruction, mask,
                                         std::index_sequence_for<Arguments...>{});
  };
}

// Makes a lambda without captures the statement's meaning. Its parameter types say how to read
// the sources. Returns true, for a decoder to pass on.
template <class Function>
bool lanewise(Statement& statement, Function) {
  set_lanewise(statement, &Function::operator());
  return true;
}

// Calls visit(T{}) with the C++ type of a 16-, 32- or 64-bit integer type.
template <class Visit>
bool with_integer_type(Type type, Visit visit) {
  if (type.is_float()) return false;
  const bool is_signed = type.kind == Type::signed_integer;
  switch (type.bits) {
    case 16: return is_signed ? visit(int16_t{}) : visit(uint16_t{});
    case 32: return is_signed ? visit(int32_t{}) : visit(uint32_t{});
    case 64: return is_signed ? visit(int64_t{}) : visit(uint64_t{});
    default: return false;
  }
}

// Calls visit(T{}) with float or double.
template <class Visit>
bool with_float_type(Type type, Visit visit) {
  if (type.kind != Type::floating || type.bits < 32) return false;
  return type.bits == 32 ? visit(float{}) : visit(double{});
}

// The low bits of a register as an integer of `type`, extended to 64 bits.
inline uint64_t extend(uint64_t bits, Type type) {
  const uint64_t sign = uint64_t{type.kind == Type::signed_integer} << (type.bits - 1);
  return ((bits & (~uint64_t{0} >> (64 - type.bits))) ^ sign) - sign;
}

}  // namespace braze::sim
