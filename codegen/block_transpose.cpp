#include "codegen/block_transpose.h"

#include <algorithm>

namespace braze {

// Interleaving is one instruction only within 128 bits, so those parts are transposed first and
// then swapped whole.
std::vector<Reg> transpose_block(std::vector<Reg> lines) {
  const int count = static_cast<int>(lines.size());
  const int part = std::min(count, 16 / size_of(lines[0].dtype()));
  const auto shuffle = [&](Reg a, Reg b, const auto& source) {
    std::vector<int> pattern(count);
    for (int lane = 0; lane < count; ++lane) pattern[lane] = source(lane);
    return a.builder->shuffle(a, b, std::move(pattern));
  };
  for (int round = 1; round < part; round *= 2) {
    const std::vector<Reg> old = lines;
    for (int line = 0; line < count; ++line) {
      const int first = line / part * part + line % part / 2;
      lines[line] = shuffle(old[first], old[first + part / 2], [&](int lane) {
        return lane % 2 * count + lane / part * part + line % 2 * part / 2 + lane % part / 2;
      });
    }
  }
  for (int span = part; span < count; span *= 2) {
    const std::vector<Reg> old = lines;
    for (int line = 0; line < count; ++line) {
      lines[line] = shuffle(old[line & ~span], old[line | span], [&](int lane) {
        return ((lane & span) != 0 ? count : 0) + (lane & ~span) + (line & span);
      });
    }
  }
  return lines;
}

}  // namespace braze
