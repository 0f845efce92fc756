// braze dump
#include <fmt/core.h>

#include "cli/arguments.h"

namespace braze::cli {

void dump_command(const Options& options) {
  Call call = load_graph(options);
  if (options.emit == "graph") return fmt::print("{}", call.graph.to_string());
  set_default_sizes(call);
  fmt::print("{}", compile(call.graph).dump(options.emit, {.sizes = call.sizes}, {options.target}));
}

}  // namespace braze::cli
