// Lowers a transpose for the CPU: square blocks of group 2 are transposed in registers into a tile
// that stays in the cache, and the tile's rows then join group 1's.
#include <algorithm>

#include "codegen/block_transpose.h"
#include "codegen/point.h"

namespace braze {
namespace {

constexpr AxisSet every_axis = ~AxisSet{0};
constexpr int cache_line_bytes = 64;

class CpuTranspose {
 public:
  explicit CpuTranspose(Lowering& lowering)
      : l_(lowering),
        s_(l_.schedule),
        top_(l_),
        block_(s_.vector),
        axes_{static_cast<int>(l_.nest.axes.size()) - 1, s_.staged_axis},
        staged_(staged_loads(l_.nest, s_.staged_axis, l_.facts)) {
    for (int axis = 0; axis < axes_[0]; ++axis) {
      if (axis != axes_[1]) batch_.push_back(axis);
    }
    for (const ScalarId load : staged_) {
      const Reg pointer = l_.buffer(l_.nest.scalars[load].access.buffer);
      // An odd number of cache lines to a row spreads a column over all of the cache's sets.
      const int pitch =
          s_.tile[0] / block_ + std::max(1, cache_line_bytes / (block_ * size_of(pointer.dtype())));
      tiles_.push_back({l_.b.declare(Code::variable, {pointer.dtype(), block_},
                                     (s_.tile[1] + block_) * pitch, "tile"),
                        pitch});
    }
  }

  Launch run() {
    const std::vector<Expr> tasks = {l_.nest.points(batch_), ceil_div(extent(1), s_.tile[1]),
                                     ceil_div(extent(0), s_.tile[0])};
    l_.for_each_task([&](Reg task) {
      const std::vector<Reg> at = l_.decompose(task, tasks);
      for (const int g : {0, 1}) {
        begin_[g] = at[2 - g] * s_.tile[g];
        end_[g] = smaller(begin_[g] + s_.tile[g], l_.size(extent(g)));
      }
      Point batch(top_, every_axis);
      batch.bind(batch_, at[0]);
      fill_tiles(batch);
      drain_tiles(batch);
    });
    return l_.finish(product(tasks));
  }

 private:
  struct Tile {
    Reg variable;
    int pitch;
  };

  const Expr& extent(int g) const { return l_.nest.axes[axes_[g]].extent; }
  AxisSet tile_axes() const { return 1U << axes_[0] | 1U << axes_[1]; }

  // A tile has a block of spare rows in front, for a last block that was moved back.
  Reg slot(const Tile& tile, Reg row, Reg column) const {
    return (row - begin_[1] + block_) * tile.pitch + quotient(column - begin_[0], block_);
  }

  // At a ragged edge a block is moved back to end there, or repeats its last line: no masks.
  void fill_tiles(Point& batch) {
    l_.b.loop("column", begin_[0], end_[0], block_, [&](Reg column) {
      l_.b.loop("row", begin_[1], end_[1], block_, [&](Reg row) {
        if (s_.ragged) row = smaller(row, l_.size(extent(1) - block_));
        std::vector<std::vector<Reg>> blocks(tiles_.size());
        for (int line = 0; line < block_; ++line) {
          Point point(batch, tile_axes());
          point.lanes = {axes_[1], block_, s_.ragged ? 1 : 0};
          point.bind(axes_[0], s_.ragged ? smaller(column + line, end_[0] - 1) : column + line);
          point.bind(axes_[1], row);
          for (size_t i = 0; i < tiles_.size(); ++i)
            blocks[i].push_back(l_.b.spread(to_memory(point.value(staged_[i])), block_));
        }
        for (size_t i = 0; i < tiles_.size(); ++i) {
          const std::vector<Reg> lines = transpose_block(blocks[i]);
          const Reg first = slot(tiles_[i], row, column);
          for (int line = 0; line < block_; ++line)
            l_.b.set(tiles_[i].variable, first + line * tiles_[i].pitch, lines[line]);
        }
      });
    });
  }

  void drain_tiles(Point& batch) {
    l_.b.loop("row", begin_[1], end_[1], 1, [&](Reg row) {
      l_.for_each_vector(begin_[0], end_[0], [&](Reg column, Reg lane_mask) {
        Point point(batch, tile_axes());
        point.lanes = {axes_[0], block_};
        point.lane_mask = lane_mask;
        point.bind(axes_[0], column);
        point.bind(axes_[1], row);
        for (size_t i = 0; i < tiles_.size(); ++i) {
          const Reg stored = l_.b.get(tiles_[i].variable, slot(tiles_[i], row, column));
          point.provide(staged_[i], from_memory(stored, l_.nest.scalars[staged_[i]].dtype));
        }
        point.store_all();
      });
    });
  }

  Lowering& l_;
  const Schedule& s_;
  Point top_;
  int block_;
  int axes_[2];
  std::vector<ScalarId> staged_;
  std::vector<int> batch_;
  std::vector<Tile> tiles_;
  Reg begin_[2], end_[2];
};

}  // namespace

Launch lower_cpu_transpose(Lowering& lowering) { return CpuTranspose(lowering).run(); }

}  // namespace braze
