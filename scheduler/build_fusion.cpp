#include "scheduler/build_fusion.h"

#include <algorithm>
#include <cstring>
#include <limits>

#include "ir/check.h"
#include "scheduler/placement.h"

namespace braze {
namespace {

constexpr ScalarId always = -1;

struct Request {
  NodeId node;
  ScalarId guard;
  Coordinates at;
  bool operator==(const Request&) const = default;
};

struct RequestHash {
  size_t operator()(const Request& request) const {
    size_t hash = hash_combine(request.node, request.guard);
    for (const Expr& coordinate : request.at) hash = hash_combine(hash, coordinate.hash());
    return hash;
  }
};

class FusionBuilder {
 public:
  FusionBuilder(const Program& program, const Members& members, std::span<const NodeId> group,
                Placement placement)
      : program_(program), members_(members), group_(group), places_(std::move(placement.places)) {
    fusion_.axes = std::move(placement.axes);
  }

  std::variant<Fusion, Refusal> run() {
    for (const NodeId member : group_) {
      add_member(member);
      if (!refusal_.empty()) return refusal_;
    }
    std::ranges::sort(fusion_.origins);
    fusion_.origins.erase(std::unique(fusion_.origins.begin(), fusion_.origins.end()),
                          fusion_.origins.end());
    return std::move(fusion_);
  }

 private:
  bool in_group(NodeId id) const { return std::ranges::find(group_, id) != group_.end(); }

  void add_member(NodeId id) {
    const Primitive& node = program_[id];
    const Place& place = places_.at(id);
    enter(node);
    Store store{.per_row = place.per_row, .origin = node.origin};
    if (is_effect(node)) {
      add_effect(node, place.coordinates, store);
    } else {
      store.value =
          node.op == Op::sum ? reduce(node, place) : compute(id, place.coordinates, always);
      store.access.coordinates = place.coordinates;
      known_[{id, always, place.coordinates}] = store.value;
      const bool needed_outside = std::ranges::any_of(members_.readers[id], [&](NodeId reader) {
        return !in_group(reader) ||
               (is_effect(program_[reader]) && program_[reader].operands[0] == id);
      });
      if (node.output < 0 && !needed_outside) return;
    }
    store.access.buffer = buffer(id);
    fusion_.stores.push_back(std::move(store));
  }

  void add_effect(const Primitive& node, const Coordinates& at, Store& store) {
    Coordinates& target = store.access.coordinates;
    store.value = value(node.operands[node.op == Op::scatter ? 2 : 1], at, always);
    target = at;
    if (node.op == Op::scatter) {
      const ScalarId index = value(node.operands[1], at, always);
      std::tie(target[node.axes[0]], store.access.guard) =
          checked(index, node.shape[node.axes[0]], always, Op::scatter);
      store.combine = node.combine;
      fusion_.scatter = true;
    } else if (node.op == Op::write_window && node.operands.size() == 2) {
      target[node.axes[0]] = node.sizes[0] + at[node.axes[0]] * node.step;
    } else if (node.op == Op::write_window) {
      const Coordinates starts =
          window_starts(node, node.shape, program_[node.operands[1]].shape, always);
      for (size_t i = 0; i < at.size(); ++i) target[i] = at[i] + starts[i];
    }
  }

  ScalarId reduce(const Primitive& node, const Place& place) {
    const Shape& shape = program_[node.operands[0]].shape;
    Expr length = 1;
    Expr expected = 1;
    for (const int axis : node.axes) length = length * shape[axis];
    for (const Axis& axis : fusion_.axes) expected = expected * (axis.reduced ? axis.extent : 1);
    if (!place.per_row || length != expected) return refuse("they reduce different rows");
    const ScalarId operand =
        value(node.operands[0],
              sweep_coordinates(place.coordinates, shape, node.axes, fusion_.axes), always);
    return add({.kind = Scalar::Kind::reduce,
                .dtype = node.dtype,
                .op = node.combine,
                .precision = node.precision,
                .operands = {operand},
                .name = node.name});
  }

  ScalarId refuse(Refusal why) {
    refusal_ = why;
    return literal(0, boolean);
  }

  // The element of a node at given coordinates. Memory is touched only where `guard` holds.
  ScalarId value(NodeId id, const Coordinates& at, ScalarId guard) {
    const Primitive& node = program_[id];
    const bool computed_here = members_.is_member[id] && in_group(id);
    Request request{id, computed_here ? always : guard, at};
    if (const auto found = known_.find(request); found != known_.end()) return found->second;
    if (computed_here) {
      return refuse(is_effect(node)      ? "one reads memory that the other updates"
                    : node.op == Op::sum ? "a reduction's result is needed outside its own row"
                                         : "one reads the other's result at other coordinates");
    }
    const NodeId user = origin_;
    ScalarId result = -1;
    if (members_.is_member[id] || node.op == Op::input) {
      result = load(id, at, guard);
    } else {
      enter(node);
      result = compute(id, at, guard);
    }
    origin_ = user;
    return known_[std::move(request)] = result;
  }

  void enter(const Primitive& node) {
    origin_ = node.origin;
    if (kind_of(node.op) != OpKind::source) fusion_.origins.push_back(node.origin);
  }

  ScalarId compute(NodeId id, const Coordinates& at, ScalarId guard) {
    const Primitive& node = program_[id];
    switch (node.op) {
      case Op::literal: return literal(node.bits, node.dtype);
      case Op::scalar:
        return add({.kind = Scalar::Kind::argument,
                    .dtype = node.dtype,
                    .bits = static_cast<uint64_t>(node.index),
                    .name = node.name});
      case Op::size: return index(node.sizes[0]);
      case Op::iota: return index(at[node.axes[0]]);
      case Op::constant: return constant(id, at, guard);
      case Op::copy: return value(node.operands[0], at, guard);
      case Op::dynamic_slice: {
        Coordinates from = window_starts(node, program_[node.operands[0]].shape, node.shape, guard);
        for (size_t i = 0; i < at.size(); ++i) from[i] = from[i] + at[i];
        return value(node.operands[0], from, guard);
      }
      case Op::slice_update: return slice_update(node, at, guard);
      case Op::dynamic_slice_update: return dynamic_slice_update(node, at, guard);
      case Op::concat: return concat(node, at, guard);
      case Op::pad: {
        const int axis = node.axes[0];
        Coordinates from = at;
        from[axis] = at[axis] - node.sizes[0];
        const ScalarId inside = within(from[axis], program_[node.operands[0]].shape[axis]);
        return choose(inside, node.operands[0], from, guard, value(node.operands[1], {}, guard));
      }
      case Op::gather:
      case Op::take: return gather(node, at, guard);
      default: break;
    }
    if (kind_of(node.op) == OpKind::view) {
      return value(node.operands[0], operand_coordinates(program_, node, at), guard);
    }
    Scalar scalar{.kind = Scalar::Kind::compute,
                  .dtype = node.dtype,
                  .op = node.op,
                  .precision = node.precision,
                  .name = node.name};
    for (const NodeId operand : node.operands) scalar.operands.push_back(value(operand, at, guard));
    return add(std::move(scalar));
  }

  ScalarId constant(NodeId id, const Coordinates& at, ScalarId guard) {
    const Primitive& node = program_[id];
    Expr position = 0;
    for (size_t i = 0; i < at.size(); ++i) position = position * node.shape[i] + at[i];
    if (!position.is_constant()) return load(id, at, guard);
    const int64_t size = size_of(node.dtype);
    uint64_t bits = 0;
    if (position.constant() >= 0 && position.constant() < node.data->size() / size) {
      std::memcpy(&bits, node.data->data() + position.constant() * size, size);
    }
    return literal(bits, node.dtype);
  }

  ScalarId slice_update(const Primitive& node, const Coordinates& at, ScalarId guard) {
    const int axis = node.axes[0];
    const Expr step = Expr(node.step) * (node.step < 0 ? -1 : 1);
    const Expr distance = (at[axis] - node.sizes[0]) * (node.step < 0 ? -1 : 1);
    Coordinates from = at;
    from[axis] = floor_div(distance, step);
    const ScalarId in_window = within(from[axis], program_[node.operands[1]].shape[axis]);
    const ScalarId inside = both(in_window, below(mod(distance, step) - 1));
    return choose(inside, node.operands[1], from, guard, value(node.operands[0], at, guard));
  }

  ScalarId dynamic_slice_update(const Primitive& node, const Coordinates& at, ScalarId guard) {
    const Shape& window = program_[node.operands[1]].shape;
    Coordinates from = window_starts(node, node.shape, window, guard);
    ScalarId inside = truth(true);
    for (size_t i = 0; i < at.size(); ++i) {
      from[i] = at[i] - from[i];
      inside = both(inside, within(from[i], window[i]));
    }
    return choose(inside, node.operands[1], from, guard, value(node.operands[0], at, guard));
  }

  ScalarId concat(const Primitive& node, const Coordinates& at, ScalarId guard) {
    const int axis = node.axes[0];
    ScalarId result = literal(0, node.dtype);
    Coordinates from = at;
    for (const NodeId operand : node.operands) {
      const Expr& extent = program_[operand].shape[axis];
      result = choose(within(from[axis], extent), operand, from, guard, result);
      from[axis] = from[axis] - extent;
    }
    return result;
  }

  ScalarId gather(const Primitive& node, const Coordinates& at, ScalarId guard) {
    const int axis = node.axes[0];
    Coordinates index_at = at;
    Coordinates from = at;
    if (node.op == Op::take) {
      const size_t rank = program_[node.operands[1]].shape.size();
      index_at.assign(at.begin() + axis, at.begin() + axis + rank);
      from.insert(from.erase(from.begin() + axis, from.begin() + axis + rank), 0);
    }
    const auto [coordinate, valid] =
        checked(value(node.operands[1], index_at, guard), program_[node.operands[0]].shape[axis],
                guard, node.combine == Op::copy ? node.op : node.combine);
    from[axis] = coordinate;
    return choose(valid, node.operands[0], from, guard, literal(0, node.dtype));
  }

  // `node` at `at` where the condition holds, and `otherwise` elsewhere.
  ScalarId choose(ScalarId condition, NodeId node, const Coordinates& at, ScalarId guard,
                  ScalarId otherwise) {
    if (is(condition, false)) return otherwise;
    if (is(condition, true)) return value(node, at, guard);
    return op(Op::where,
              {condition, value(node, at, guard == always ? condition : both(guard, condition)),
               otherwise});
  }

  ScalarId to_i64(ScalarId value) {
    const DType dtype = fusion_.scalars[value].dtype;
    if (dtype == i64) return value;
    if (dtype == u64)
      value = op(Op::minimum, {value, literal(std::numeric_limits<int64_t>::max(), u64)});
    return add({.kind = Scalar::Kind::compute, .dtype = i64, .op = Op::cast, .operands = {value}});
  }

  // The clamped start of a window on each axis. The starts are the node's last operand.
  Coordinates window_starts(const Primitive& node, const Shape& whole, const Shape& window,
                            ScalarId guard) {
    Coordinates starts(whole.size());
    for (size_t i = 0; i < node.axes.size(); ++i) {
      const int axis = node.axes[i];
      const Expr last = whole[axis] - window[axis];
      if (last == 0) continue;
      const ScalarId start =
          to_i64(value(node.operands.back(), {Expr(static_cast<int64_t>(i))}, guard));
      const ScalarId clamped =
          op(Op::minimum, {op(Op::maximum, {start, literal(0, i64)}), index(last)});
      starts[axis] = Expr::variable(loaded_variable + clamped, last + 1);
    }
    return starts;
  }

  // An index as a coordinate, and whether it is in range.
  std::pair<Expr, ScalarId> checked(ScalarId raw, const Expr& extent, ScalarId guard, Op culprit) {
    const ScalarId zero = literal(0, i64);
    const ScalarId limit = index(extent);
    ScalarId position = to_i64(raw);
    if (is_signed_integer(fusion_.scalars[raw].dtype)) {
      position =
          op(Op::where, {op(Op::lt, {position, zero}), op(Op::add, {position, limit}), position});
    }
    const ScalarId in_range = both(op(Op::ge, {position, zero}), op(Op::lt, {position, limit}));
    const ScalarId valid = add({.kind = Scalar::Kind::check,
                                .dtype = boolean,
                                .op = culprit,
                                .operands = {in_range},
                                .access = {.guard = guard}});
    return {Expr::variable(loaded_variable + op(Op::where, {valid, position, zero}), extent),
            valid};
  }

  ScalarId within(const Expr& coordinate, const Expr& extent) {
    const ScalarId after_start = below(-coordinate - 1);
    return extent == 0 ? truth(false) : both(after_start, below(coordinate - extent));
  }

  ScalarId below(const Expr& e) {
    if (provably_nonnegative(e)) return truth(false);
    if (provably_less(e, 0)) return truth(true);
    return add({.kind = Scalar::Kind::below, .dtype = boolean, .index = e});
  }

  ScalarId both(ScalarId a, ScalarId b) {
    if (is(a, false) || is(b, true)) return a;
    if (is(b, false) || is(a, true)) return b;
    return op(Op::bitwise_and, {a, b});
  }

  bool is(ScalarId id, bool truth) const {
    return fusion_.scalars[id].kind == Scalar::Kind::literal &&
           (fusion_.scalars[id].bits != 0) == truth;
  }

  ScalarId truth(bool value) { return literal(value ? 1 : 0, boolean); }
  ScalarId literal(uint64_t bits, DType dtype) { return add({.dtype = dtype, .bits = bits}); }
  ScalarId index(const Expr& e) {
    return add({.kind = Scalar::Kind::index, .dtype = i64, .index = e});
  }

  ScalarId op(Op code, std::vector<ScalarId> operands) {
    const DType dtype =
        code == Op::lt || code == Op::ge ? boolean : fusion_.scalars[operands.back()].dtype;
    return add({.kind = Scalar::Kind::compute,
                .dtype = dtype,
                .op = code,
                .operands = std::move(operands)});
  }

  ScalarId load(NodeId id, const Coordinates& at, ScalarId guard) {
    return add({.kind = Scalar::Kind::load,
                .dtype = program_[id].dtype,
                .access = {.buffer = buffer(id), .coordinates = at, .guard = guard}});
  }

  int buffer(NodeId id) {
    const NodeId owner = program_.storage(id);
    const auto found = std::ranges::find(fusion_.buffers, owner);
    if (found != fusion_.buffers.end()) return static_cast<int>(found - fusion_.buffers.begin());
    fusion_.buffers.push_back(owner);
    return static_cast<int>(fusion_.buffers.size()) - 1;
  }

  ScalarId add(Scalar scalar) {
    scalar.origin = origin_;
    fusion_.scalars.push_back(std::move(scalar));
    return static_cast<ScalarId>(fusion_.scalars.size()) - 1;
  }

  const Program& program_;
  const Members& members_;
  std::span<const NodeId> group_;
  std::unordered_map<NodeId, Place> places_;
  std::unordered_map<Request, ScalarId, RequestHash> known_;
  NodeId origin_ = -1;
  Refusal refusal_;
  Fusion fusion_;
};

}  // namespace

std::variant<Fusion, Refusal> build_fusion(const Program& program, const Members& members,
                                           std::span<const NodeId> group) {
  std::optional<Placement> placement = place_members(program, members, group);
  if (!placement) return "they run over different shapes";
  return FusionBuilder(program, members, group, std::move(*placement)).run();
}

}  // namespace braze
