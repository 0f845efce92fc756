// The cvt instruction. Every floating-point source passes through double, which is exact.
#include "instructions/half.h"
#include "instructions/lanewise.h"

namespace braze::sim {
namespace {

using Values = std::array<double, warp_size>;

// Instruction::mode for the .rni, .rzi, .rmi and .rpi forms.
constexpr int rounds_to_integer = 1;

template <class Value>
Values tabulate(Value value) {
  Values values;
  for (int lane = 0; lane < warp_size; ++lane) values[lane] = value(lane);
  return values;
}

// Keeps the lost bits as a sticky one, so that rounding again to fewer bits is still exact.
double to_double_rounded_to_odd(uint64_t bits, bool is_signed) {
  const bool negative = is_signed && static_cast<int64_t>(bits) < 0;
  uint64_t magnitude = negative ? 0 - bits : bits;
  constexpr uint64_t lost = 0x7ff;
  if (magnitude >> 53 && magnitude & lost) magnitude = (magnitude & ~lost) | (lost + 1);
  return negative ? -static_cast<double>(magnitude) : static_cast<double>(magnitude);
}

Values read_values(const Warp& warp, const Instruction& instruction, Operand source) {
  const Row& row = warp.row(source);
  const Type type = instruction.source_type;
  if (!type.is_float()) {
    const bool is_signed = type.kind == Type::signed_integer;
    return tabulate([&](int lane) {
      const uint64_t bits = extend(row[lane], type);
      if (instruction.type.bits < 64) return to_double_rounded_to_odd(bits, is_signed);
      return is_signed ? static_cast<double>(static_cast<int64_t>(bits))
                       : static_cast<double>(bits);
    });
  }
  if (type.bits == 64) return std::bit_cast<Values>(row);
  if (type.bits == 32) {
    return tabulate(
        [&](int lane) { return flushed(from_bits<float>(row[lane]), instruction.flushes); });
  }
  const HalfFormat format(type);
  return tabulate([&](int lane) { return format.widen(row[lane]); });
}

uint64_t largest(Type type) {
  return ~uint64_t{0} >> (64 - type.bits + (type.kind == Type::signed_integer));
}

int64_t smallest(Type type) { return type.kind == Type::signed_integer ? ~largest(type) : 0; }

uint64_t clamp_to_integer(double value, Type type, Type source_type) {
  if (std::isnan(value)) {
    const bool gives_top_bit = type.bits == 64 || source_type.bits == 64;
    return extend(uint64_t{gives_top_bit} << (type.bits - 1), type);
  }
  if (value >= power_of_two(type.bits - (type.kind == Type::signed_integer))) return largest(type);
  if (value <= static_cast<double>(smallest(type))) return smallest(type);
  return value < 0 ? static_cast<int64_t>(value) : static_cast<uint64_t>(value);
}

void run_through_double(Warp& warp, const Instruction& instruction, Mask mask) {
  const Type type = instruction.type;
  const Rounding rounding = instruction.rounding;
  const auto read = [&](Operand source) {
    Values values = read_values(warp, instruction, source);
    if (instruction.mode == rounds_to_integer) {
      for (double& value : values) value = round_to_integer(value, rounding);
    }
    if (instruction.saturates && type.is_float()) {
      for (double& value : values) value = saturated(value, true);
    }
    return values;
  };
  const auto write = [&](auto bits) { assign(warp, instruction.results[0], mask, bits); };
  const Values values = read(instruction.sources[0]);
  if (!type.is_float()) {
    write([&](int lane) { return clamp_to_integer(values[lane], type, instruction.source_type); });
  } else if (type.bits == 64) {
    write([&](int lane) { return to_bits(values[lane]); });
  } else if (type.bits == 32) {
    write([&](int lane) {
      return to_bits(flushed(static_cast<float>(values[lane]), instruction.flushes));
    });
  } else if (const HalfFormat format(type); type.packed) {
    const Values low = read(instruction.sources[1]);
    write([&](int lane) {
      return uint64_t{format.narrow(values[lane], rounding)} << 16 |
             format.narrow(low[lane], rounding);
    });
  } else {
    write([&](int lane) { return format.narrow(values[lane], rounding); });
  }
}

void run_between_integers(Warp& warp, const Instruction& instruction, Mask mask) {
  const Row& row = warp.row(instruction.sources[0]);
  const Type from = instruction.source_type, to = instruction.type;
  if (!instruction.saturates) {
    assign(warp, instruction.results[0], mask,
           [&](int lane) { return extend(extend(row[lane], from), to); });
    return;
  }
  assign(warp, instruction.results[0], mask, [&](int lane) -> uint64_t {
    const uint64_t bits = extend(row[lane], from);
    const bool negative = from.kind == Type::signed_integer && static_cast<int64_t>(bits) < 0;
    return negative ? std::max<int64_t>(bits, smallest(to)) : std::min(bits, largest(to));
  });
}

}  // namespace

bool decode_conversion(Statement& statement) {
  if (statement.opcode != "cvt") return false;
  Instruction& instruction = statement.instruction;
  const Type to = instruction.type = statement.take_type();
  const Type from = instruction.source_type = statement.take_type();
  statement.expect_operands(1, to.packed ? 2 : 1);
  instruction.saturates = statement.take("sat");
  if (!to.is_float() && !from.is_float()) {
    instruction.run = run_between_integers;
    return true;
  }
  instruction.flushes = statement.take("ftz");
  if (const int choice = statement.take_any({"rni", "rzi", "rmi", "rpi"}); choice >= 0) {
    instruction.rounding = static_cast<Rounding>(choice);
    instruction.mode = rounds_to_integer;
  } else if (!to.is_float()) {
    statement.refuse();
  } else if (!statement.take_rounding() && (!from.is_float() || from.bits > to.bits)) {
    statement.refuse();
  }
  if (from.packed) statement.refuse();
  if (to.packed) statement.require_target(80);
  if (to.kind == Type::brain_floating || from.kind == Type::brain_floating) {
    const Type other = to.kind == Type::brain_floating ? from : to;
    statement.require_target(other.kind == Type::floating && other.bits == 32 ? 80 : 90);
  }
  instruction.run = run_through_double;
  return true;
}

}  // namespace braze::sim
