// What the builder needs of sizes beyond their public interface.
#pragma once

#include "braze/size.h"
#include "ir/graph.h"

namespace braze {

// Throws Error if the expression is past `max_size_atoms`.
void check_complexity(const Expr& size);

// The form that simplifying again leaves alone, and so the form that its own text parses to.
Expr settled(Expr size);

Shape to_shape(const Sizes& sizes);
Sizes to_sizes(const Shape& shape);

}  // namespace braze
