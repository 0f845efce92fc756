// The registers that tell a thread where it is.
#include "machine/launch.h"

namespace braze::sim {
namespace {

using Reader = decltype(SpecialRegister::read);

const LaunchSettings& settings(const Warp& warp) { return warp.block->cluster->launch->settings; }

struct Entry {
  std::string_view name;  // Ends with a dot if an axis follows.
  Reader read;
  bool varies_by_lane = false;
};

constexpr auto entries = std::to_array<Entry>({
    {"%tid.",
     [](const Warp& warp, int lane, int axis) -> uint64_t {
       return position_in(settings(warp).block, warp.index * warp_size + lane)[axis];
     },
     true},
    {"%laneid", [](const Warp&, int lane, int) -> uint64_t { return lane; }, true},
    {"%warpid", [](const Warp& warp, int, int) -> uint64_t { return warp.index; }},
    {"%ntid.",
     [](const Warp& warp, int, int axis) -> uint64_t { return settings(warp).block[axis]; }},
    {"%ctaid.",
     [](const Warp& warp, int, int axis) -> uint64_t { return warp.block->position[axis]; }},
    {"%nctaid.",
     [](const Warp& warp, int, int axis) -> uint64_t { return settings(warp).grid[axis]; }},
    {"%clusterid.",
     [](const Warp& warp, int, int axis) -> uint64_t {
       return warp.block->position[axis] / settings(warp).cluster[axis];
     }},
    {"%nclusterid.",
     [](const Warp& warp, int, int axis) -> uint64_t {
       return settings(warp).cluster_grid()[axis];
     }},
    {"%cluster_ctaid.",
     [](const Warp& warp, int, int axis) -> uint64_t {
       return warp.block->position[axis] % settings(warp).cluster[axis];
     }},
    {"%cluster_nctaid.",
     [](const Warp& warp, int, int axis) -> uint64_t { return settings(warp).cluster[axis]; }},
    {"%cluster_ctarank", [](const Warp& warp, int, int) -> uint64_t { return warp.block->rank; }},
    {"%cluster_nctarank",
     [](const Warp& warp, int, int) { return volume(settings(warp).cluster); }},
    {"%dynamic_smem_size",
     [](const Warp& warp, int, int) -> uint64_t { return settings(warp).dynamic_shared_bytes; }},
});

}  // namespace

std::optional<SpecialRegister> find_special_register(std::string_view name) {
  int axis = 0;
  if (name.ends_with(".x") || name.ends_with(".y") || name.ends_with(".z")) {
    axis = name.back() - 'x';
    name.remove_suffix(1);
  }
  for (const Entry& entry : entries) {
    if (entry.name == name) return SpecialRegister{entry.read, axis, entry.varies_by_lane};
  }
  return std::nullopt;
}

}  // namespace braze::sim
