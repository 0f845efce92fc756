// Host memory for outputs and workspaces.
#pragma once

#include <cstdint>
#include <memory>

namespace braze {

// Aligned to `buffer_alignment`. Large blocks stay mapped for reuse after they are dropped, up to a
// bound, since faulting fresh pages in costs more than the kernel that fills them.
std::shared_ptr<void> allocate_host(int64_t bytes);

void release_pooled_host_memory();

}  // namespace braze
