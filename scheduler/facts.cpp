#include "scheduler/facts.h"

#include <algorithm>

namespace braze {
namespace {

bool passes(Guard::Test test, int64_t value) {
  return test == Guard::Test::zero ? value == 0 : value < 0;
}

}  // namespace

bool all_hold(std::span<const Guard> guards, std::span<const int64_t> values) {
  return std::ranges::all_of(guards, [&](const Guard& guard) {
    return passes(guard.test, evaluate(guard.value, values)) == guard.answer;
  });
}

bool Facts::ask(const Expr& value, Guard::Test test) {
  const Guard guard{value, test, passes(test, peek(value))};
  if (!value.is_constant() && std::ranges::find(guards_, guard) == guards_.end())
    guards_.push_back(guard);
  return guard.answer;
}

bool Facts::equal(const Expr& a, const Expr& b) { return ask(a - b, Guard::Test::zero); }
bool Facts::less(const Expr& a, const Expr& b) { return ask(a - b, Guard::Test::negative); }

int Facts::power_of_two_below(const Expr& e, int limit) {
  int result = limit;
  while (result > 1 && peek(e) < result) result /= 2;
  if (result > 1) less(e, result);
  if (result < limit) less(e, 2 * result);
  return result;
}

int Facts::power_of_two_above(const Expr& e, int limit) {
  int result = 1;
  while (result < limit && result < peek(e)) result *= 2;
  if (result > 1) less(result / 2, e);
  if (result < limit) less(result, e);
  return result;
}

int64_t Facts::known_divisor(const Atom& atom, int64_t limit) {
  if (atom.kind == AtomKind::variable || atom.kind == AtomKind::floor_div) return 1;
  while (limit > 1 && !(divides(limit, atom.a) && divides(limit, atom.b))) limit /= 2;
  return limit;
}

bool Facts::divides(int64_t power_of_two, const Expr& e) {
  if (power_of_two == 1) return true;
  // Terms with the same variables share one host coefficient, and each coefficient must divide.
  std::vector<std::pair<Expr, Expr>> groups = {{1, e.constant()}};
  for (const Term& term : e.terms()) {
    Term host{term.coefficient, {}};
    Term device;
    for (const AtomPtr& factor : term.factors) {
      (factor->host ? host : device).factors.push_back(factor);
      if (!factor->host)
        host.coefficient = host.coefficient % power_of_two * known_divisor(*factor, power_of_two);
    }
    auto group = std::ranges::find(groups, to_expr(device), &std::pair<Expr, Expr>::first);
    if (group == groups.end()) group = groups.insert(group, {to_expr(device), 0});
    group->second = group->second + to_expr(host);
  }
  return std::ranges::all_of(
      groups, [&](const auto& group) { return equal(mod(group.second, power_of_two), 0); });
}

}  // namespace braze
