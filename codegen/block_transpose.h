// Transposes a square block of vectors in registers.
#pragma once

#include "codegen/builder.h"

namespace braze {

// `lines` holds as many vectors as each has lanes, which is a power of two.
std::vector<Reg> transpose_block(std::vector<Reg> lines);

}  // namespace braze
