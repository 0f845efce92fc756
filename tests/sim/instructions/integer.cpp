// Integer arithmetic, logic and bit manipulation.
#include <algorithm>

#include "instructions/lanewise.h"

namespace braze::sim {
namespace {

__extension__ using Int128 = __int128;
__extension__ using Unsigned128 = unsigned __int128;

template <class T>
constexpr uint32_t bits_in = sizeof(T) * 8;

// Arithmetic on this wraps, whatever the width and sign of T.
template <class T>
using Wrapping = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;

// Holds any product of two T.
template <class T>
using Product =
    std::conditional_t<std::is_signed_v<T>, std::conditional_t<sizeof(T) == 8, Int128, int64_t>,
                       std::conditional_t<sizeof(T) == 8, Unsigned128, uint64_t>>;

template <class T>
T high_product(T a, T b) {
  return static_cast<T>(Product<T>{a} * b >> bits_in<T>);
}

template <class T>
T negate(T a) {
  return static_cast<T>(0 - static_cast<Wrapping<T>>(a));
}

// PTX leaves division by zero unspecified. All ones is what the hardware tends to give.
template <class T>
T divide(T a, T b) {
  if (b == 0) return static_cast<T>(-1);
  return std::is_signed_v<T> && b == static_cast<T>(-1) ? negate(a) : static_cast<T>(a / b);
}

template <class T>
T remainder(T a, T b) {
  if (b == 0) return static_cast<T>(-1);
  return std::is_signed_v<T> && b == static_cast<T>(-1) ? 0 : static_cast<T>(a % b);
}

template <class T>
T shift_right(T a, uint32_t count) {
  if (std::is_unsigned_v<T> && count >= bits_in<T>) return 0;
  return static_cast<T>(a >> std::min(count, bits_in<T> - 1));
}

uint64_t low_ones(uint32_t count) {
  return count >= 64 ? ~uint64_t{0} : (uint64_t{1} << count) - 1;
}

template <class T>
T extract_field(T a, uint32_t position, uint32_t length) {
  position &= 0xff;
  length &= 0xff;
  if (length == 0) return 0;
  const uint64_t field = shift_right(a, position) & low_ones(length);
  const bool negative = std::is_signed_v<T> && (shift_right(a, position + length - 1) & 1);
  return static_cast<T>(negative ? field | ~low_ones(length) : field);
}

template <class T>
T insert_field(T field, T base, uint32_t position, uint32_t length) {
  position &= 0xff;
  if (position >= bits_in<T>) return base;
  const uint64_t mask = low_ones(length & 0xff) << position;
  return static_cast<T>((base & ~mask) | (static_cast<uint64_t>(field) << position & mask));
}

// The highest bit that differs from the sign, or all ones.
template <class T>
uint32_t find_top_bit(T a) {
  if constexpr (std::is_signed_v<T>) a = a < 0 ? ~a : a;
  return std::bit_width(static_cast<uint64_t>(a)) - 1;
}

template <class T>
T reverse_bits(T a) {
  uint64_t reversed = 0;
  for (uint32_t bit = 0; bit < bits_in<T>; ++bit) reversed = reversed << 1 | (a >> bit & 1);
  return static_cast<T>(reversed);
}

uint64_t concatenate(uint32_t low, uint32_t high) { return uint64_t{high} << 32 | low; }

uint32_t permute_bytes(uint32_t a, uint32_t b, uint32_t selectors) {
  uint32_t result = 0;
  for (int i = 0; i < 4; ++i) {
    const uint32_t selector = selectors >> (4 * i);
    const uint32_t byte = concatenate(a, b) >> (8 * (selector & 7)) & 0xff;
    result |= (selector & 8 ? (byte >> 7) * 0xff : byte) << (8 * i);
  }
  return result;
}

uint32_t look_up_logic(uint32_t a, uint32_t b, uint32_t c, uint32_t table) {
  uint32_t result = 0;
  for (int row = 0; row < 8; ++row) {
    if (table >> row & 1) result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
  }
  return result;
}

// The bits of Instruction::mode for a link in a carry chain.
enum Link { carries_in = 1, carries_out = 2, subtracts = 4, high_half = 8 };

template <class T>
void run_link(Warp& warp, const Instruction& instruction, Mask mask) {
  using Unsigned = std::make_unsigned_t<T>;
  const int mode = instruction.mode;
  for (const int lane : Lanes(mask)) {
    const auto source = [&](int i) { return from_bits<T>(warp.row(instruction.sources[i])[lane]); };
    Unsigned a = source(0), b = source(1);
    if (instruction.sources.size() == 3) {
      a = mode & high_half ? high_product<T>(a, b) : Wrapping<T>{a} * b;
      b = source(2);
    }
    const Unsigned128 term = Unsigned128{b} + (mode & carries_in ? warp.carry >> lane & 1 : 0);
    const Unsigned128 total = mode & subtracts ? a - term : a + term;
    if (mode & carries_out) {
      warp.carry = (warp.carry & ~(Mask{1} << lane)) | Mask{total >> bits_in<T> != 0} << lane;
    }
    warp.registers[instruction.results[0].index][lane] = to_bits(static_cast<T>(total));
  }
}

template <class T>
bool decode_link(Statement& statement) {
  const std::string_view op = statement.opcode;
  const bool continues = op == "addc" || op == "subc" || op == "madc";
  if (!continues && op != "add" && op != "sub" && op != "mad") return false;
  int mode = (continues ? carries_in : 0) | (statement.take("cc") ? carries_out : 0);
  if (mode == 0) return false;
  const bool multiplies = op.starts_with("mad");
  if (multiplies && statement.take_one({"lo", "hi"}) == 1) mode |= high_half;
  if (op.starts_with("sub")) mode |= subtracts;
  statement.expect_operands(1, multiplies ? 3 : 2);
  statement.instruction.mode = mode;
  statement.instruction.run = run_link<T>;
  return true;
}

template <class T>
bool decode_arithmetic(Statement& s) {
  using W = Wrapping<T>;
  const std::string_view op = s.opcode;
  if (op == "add") return lanewise(s, [](W a, W b) -> T { return a + b; });
  if (op == "sub") return lanewise(s, [](W a, W b) -> T { return a - b; });
  if (op == "mul" && s.take("lo")) return lanewise(s, [](W a, W b) -> T { return a * b; });
  if (op == "mad" && s.take("lo")) return lanewise(s, [](W a, W b, W c) -> T { return a * b + c; });
  if (op == "mul" && s.take("hi")) return lanewise(s, [](T a, T b) { return high_product(a, b); });
  if (op == "mad" && s.take("hi")) {
    return lanewise(s, [](T a, T b, W c) -> T { return high_product(a, b) + c; });
  }
  if constexpr (sizeof(T) < 8) {
    if (op == "mul" && s.take("wide")) {
      return lanewise(s, [](T a, T b) { return Product<T>{a} * b; });
    }
    if (op == "mad" && s.take("wide")) {
      return lanewise(s, [](T a, T b, uint64_t c) { return Product<T>{a} * b + c; });
    }
  }
  if (op == "div") return lanewise(s, [](T a, T b) { return divide(a, b); });
  if (op == "rem") return lanewise(s, [](T a, T b) { return remainder(a, b); });
  if (op == "min") return lanewise(s, [](T a, T b) { return std::min(a, b); });
  if (op == "max") return lanewise(s, [](T a, T b) { return std::max(a, b); });
  if (op == "shr") return lanewise(s, [](T a, uint32_t count) { return shift_right(a, count); });
  if constexpr (std::is_signed_v<T>) {
    if (op == "neg") return lanewise(s, [](T a) { return negate(a); });
    if (op == "abs") return lanewise(s, [](T a) { return a < 0 ? negate(a) : a; });
  } else if (op == "shl") {
    return lanewise(s,
                    [](W a, uint32_t count) -> T { return count < bits_in<T> ? a << count : 0; });
  }
  return false;
}

template <class T>
bool decode_bit_counts_and_fields(Statement& s) {
  const std::string_view op = s.opcode;
  if (op == "bfe") {
    return lanewise(s, [](T a, uint32_t at, uint32_t size) { return extract_field(a, at, size); });
  }
  if (op == "bfind" && s.take("shiftamt")) {
    return lanewise(s, [](T a) {
      const uint32_t top = find_top_bit(a);
      return top < bits_in<T> ? bits_in<T> - 1 - top : top;
    });
  }
  if (op == "bfind") return lanewise(s, [](T a) { return find_top_bit(a); });
  if constexpr (std::is_unsigned_v<T>) {
    if (op == "popc") return lanewise(s, [](T a) { return std::popcount(a); });
    if (op == "clz") return lanewise(s, [](T a) { return std::countl_zero(a); });
    if (op == "brev") return lanewise(s, [](T a) { return reverse_bits(a); });
    if (op == "bfi") {
      return lanewise(
          s, [](T a, T b, uint32_t at, uint32_t size) { return insert_field(a, b, at, size); });
    }
  }
  return false;
}

template <bool left, bool wraps>
bool decode_funnel_shift(Statement& statement) {
  return lanewise(statement, [](uint32_t low, uint32_t high, uint32_t count) -> uint32_t {
    count = wraps ? count % 32 : std::min(count, 32U);
    return concatenate(low, high) >> (left ? 32 - count : count);
  });
}

// Multiplies the bytes or halves of `a` by bytes of `b`, from bit `mode` on, and adds `c`.
void run_dot_product(Warp& warp, const Instruction& instruction, Mask mask) {
  const Row& a = warp.row(instruction.sources[0]);
  const Row& b = warp.row(instruction.sources[1]);
  const Row& c = warp.row(instruction.sources[2]);
  const Type part = instruction.type, byte = instruction.source_type;
  assign(warp, instruction.results[0], mask, [&](int lane) {
    uint64_t sum = c[lane];
    for (int i = 0; i * part.bits < 32; ++i) {
      sum += extend(a[lane] >> (i * part.bits), part) *
             extend(b[lane] >> (instruction.mode + i * 8), byte);
    }
    return sum;
  });
}

// The compiler makes these out of plain sums of bytes.
bool decode_dot_product(Statement& statement, Type type) {
  const bool has_halves = statement.opcode == "dp2a";
  if (!has_halves && statement.opcode != "dp4a") return false;
  statement.expect_operands(1, 3);
  Instruction& instruction = statement.instruction;
  instruction.type = {type.kind, has_halves ? 16 : 8};
  instruction.source_type = {statement.take_type().kind, 8};
  instruction.mode = has_halves ? 16 * statement.take_one({"lo", "hi"}) : 0;
  instruction.run = run_dot_product;
  return true;
}

// These ignore the type: a reader of the result looks only at the bits that the type covers.
bool decode_logic(Statement& s) {
  const std::string_view op = s.opcode;
  if (op == "and") return lanewise(s, [](uint64_t a, uint64_t b) { return a & b; });
  if (op == "or") return lanewise(s, [](uint64_t a, uint64_t b) { return a | b; });
  if (op == "xor") return lanewise(s, [](uint64_t a, uint64_t b) { return a ^ b; });
  if (op == "not") return lanewise(s, [](uint64_t a) { return ~a; });
  if (op == "prmt") {
    return lanewise(s, [](uint32_t a, uint32_t b, uint32_t c) { return permute_bytes(a, b, c); });
  }
  if (op == "lop3") {
    return lanewise(s, [](uint32_t a, uint32_t b, uint32_t c, uint32_t table) {
      return look_up_logic(a, b, c, table);
    });
  }
  if (op != "shf") return false;
  const bool left = s.take_one({"r", "l"}) == 1;
  if (s.take_one({"clamp", "wrap"}) == 1) {
    return left ? decode_funnel_shift<true, true>(s) : decode_funnel_shift<false, true>(s);
  }
  return left ? decode_funnel_shift<true, false>(s) : decode_funnel_shift<false, false>(s);
}

}  // namespace

bool decode_integer(Statement& statement) {
  const Type type = statement.take_type();
  if (decode_logic(statement) || decode_dot_product(statement, type)) return true;
  return with_integer_type(type, [&]<class T>(T) {
    if constexpr (sizeof(T) >= 4) {
      if (decode_link<T>(statement) || decode_bit_counts_and_fields<T>(statement)) {
        return true;
      }
    }
    return decode_arithmetic<T>(statement);
  });
}

}  // namespace braze::sim
