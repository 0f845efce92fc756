// Writes a call to a folder that `braze run` replays: for BRAZE_DUMP_DIR, or after an
// InternalError.
#pragma once

#include <optional>
#include <string>

#include "runtime/executable.h"
#include "runtime/inspect/replay.h"

namespace braze {

// As much as is known of a call. Making one costs nothing.
struct CallInProgress {
  const Graph& graph;
  Executable* executable = nullptr;  // Null while the graph is being cut into kernels.
  const CallSpec* spec = nullptr;
  Device device;
  TensorList inputs;
  const ScalarValues* scalars = nullptr;
  const Target* target = nullptr;  // Replaces the device's own.
};

// Does nothing unless BRAZE_DUMP_DIR is set. A fault costs a warning, and the call goes on.
void dump_if_asked(const CallInProgress& call, const Plan& plan);

// Throws `error` again, with where the reproducer is.
[[noreturn]] void raise_with_reproducer(const InternalError& error, const CallInProgress& call);

template <typename Body>
auto with_reproducer(const CallInProgress& call, const Body& body) {
  try {
    return body();
  } catch (const InternalError& error) {
    raise_with_reproducer(error, call);
  }
}

}  // namespace braze
