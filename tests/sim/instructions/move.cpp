// Moves, comparisons and selections.
#include "instructions/lanewise.h"

namespace braze::sim {
namespace {

void run_pack(Warp& warp, const Instruction& instruction, Mask mask) {
  const int bits = instruction.type.bits / instruction.sources.size();
  Row packed{};
  for (size_t i = 0; i < instruction.sources.size(); ++i) {
    const Row& part = warp.row(instruction.sources[i]);
    for (int lane = 0; lane < warp_size; ++lane) {
      packed[lane] |= extend(part[lane], {Type::unsigned_integer, bits}) << (i * bits);
    }
  }
  assign(warp, instruction.results[0], mask, [&](int lane) { return packed[lane]; });
}

void run_unpack(Warp& warp, const Instruction& instruction, Mask mask) {
  const int bits = instruction.type.bits / instruction.results.size();
  const Row packed = warp.row(instruction.sources[0]);
  for (size_t i = 0; i < instruction.results.size(); ++i) {
    assign(warp, instruction.results[i], mask,
           [&](int lane) { return packed[lane] >> (i * bits); });
  }
}

bool decode_mov(Statement& statement) {
  Instruction& instruction = statement.instruction;
  instruction.type = statement.take_type();
  instruction.only_moves = true;
  const size_t parts = std::max(instruction.results.size(), instruction.sources.size());
  if (parts != 2 && parts != 4) return lanewise(statement, [](uint64_t a) { return a; });
  const bool packs = instruction.sources.size() == parts;
  statement.expect_operands(packs ? 1 : parts, packs ? parts : 1);
  instruction.run = packs ? run_pack : run_unpack;
  return true;
}

// The low bits of a comparison's mode say which outcomes satisfy it. The rest say how it combines
// with a predicate.
enum Outcome { less = 1, equal = 2, greater = 4, unordered = 8 };
constexpr int combination_shift = 4;

bool combine(int mode, bool a, bool b) {
  switch (mode >> combination_shift) {
    case 1: return a && b;
    case 2: return a || b;
    case 3: return a != b;
    default: return a;
  }
}

template <class T>
void run_comparison(Warp& warp, const Instruction& instruction, Mask mask) {
  const Row& left = warp.row(instruction.sources[0]);
  const Row& right = warp.row(instruction.sources[1]);
  const int mode = instruction.mode;
  const uint64_t truth = instruction.immediate;
  const auto holds = [mode](T a, T b) {
    return (mode & (a < b ? less : a == b ? equal : a > b ? greater : unordered)) != 0;
  };
  if (instruction.sources.size() == 2 && instruction.results.size() == 1 && !instruction.flushes) {
    assign(warp, instruction.results[0], mask, [&](int lane) {
      return holds(from_bits<T>(left[lane]), from_bits<T>(right[lane])) ? truth : 0;
    });
    return;
  }
  const Mask others = instruction.sources.size() == 3 ? warp.predicate(instruction.sources[2]) : 0;
  for (const int lane : Lanes(mask)) {
    bool value = holds(flushed(from_bits<T>(left[lane]), instruction.flushes),
                       flushed(from_bits<T>(right[lane]), instruction.flushes));
    for (const Operand result : instruction.results) {
      warp.registers[result.index][lane] = combine(mode, value, others >> lane & 1) ? truth : 0;
      value = !value;  // A second result takes the complement.
    }
  }
}

int take_outcomes(Statement& statement) {
  // In the order of the sets of outcomes, from {less} to {equal, greater, unordered}.
  const int choice = statement.take_any(
      {"lt", "eq", "le", "gt", "ne", "ge", "num", "nan", "ltu", "equ", "leu", "gtu", "neu", "geu"});
  if (choice >= 0) return choice + 1;
  constexpr std::array<int, 4> unsigned_outcomes{less, less | equal, greater, greater | equal};
  return unsigned_outcomes[statement.take_one({"lo", "ls", "hi", "hs"})];
}

bool decode_comparison(Statement& statement) {
  Instruction& instruction = statement.instruction;
  const int combination = statement.take_any({"and", "or", "xor"}) + 1;
  instruction.mode = take_outcomes(statement) | combination << combination_shift;
  instruction.flushes = statement.take("ftz");
  instruction.immediate = 1;
  if (statement.opcode == "set") {
    const Type result = statement.take_type();
    if (result.bits != 32) statement.refuse();
    instruction.immediate = result.is_float() ? to_bits(1.0F) : 0xffffffff;
  }
  statement.expect_operands(instruction.results.size() == 2 ? 2 : 1, combination ? 3 : 2);
  const Type type = statement.take_type();
  const auto choose = [&]<class T>(T) {
    instruction.run = run_comparison<T>;
    return true;
  };
  if (!with_float_type(type, choose) && !with_integer_type(type, choose)) statement.refuse();
  return true;
}

}  // namespace

bool decode_move(Statement& s) {
  if (s.opcode == "mov") return decode_mov(s);
  if (s.opcode == "setp" || s.opcode == "set") return decode_comparison(s);
  if (s.opcode != "selp" && s.opcode != "slct") return false;
  s.take_type();
  if (s.opcode == "selp") {
    return lanewise(s, [](uint64_t a, uint64_t b, bool c) { return c ? a : b; });
  }
  s.instruction.flushes = s.take("ftz");
  if (s.take_type().is_float()) {
    return lanewise(s, [](uint64_t a, uint64_t b, float c) { return c >= 0 ? a : b; });
  }
  return lanewise(s, [](uint64_t a, uint64_t b, int32_t c) { return c >= 0 ? a : b; });
}

}  // namespace braze::sim
