// Symbolic sizes: integers, names such as "B", and arithmetic on them.
#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "braze/dtype.h"
#include "braze/error.h"
#include "braze/export.h"

namespace braze {

class Expr;

using SizeValues = std::map<std::string, int64_t, std::less<>>;

// Immutable and cheap to copy. Arithmetic simplifies, and throws Error if it overflows.
class BRAZE_API Size {
 public:
  template <std::integral T = int64_t>
    requires(!std::same_as<T, bool>)
  Size(T value = 0) : constant_(static_cast<int64_t>(value)) {
    if (!std::in_range<int64_t>(value)) throw Error("a size does not fit i64");
  }
  Size(const std::string& name);
  template <std::same_as<char> Char>  // A template, so that 0 is never taken for a null pointer.
  Size(const Char* name) : Size(std::string(name)) {}

  std::optional<int64_t> constant() const;  // Empty unless it is a plain integer.
  std::optional<std::string> name() const;  // Empty unless it is a plain name.
  int64_t evaluate(const SizeValues& sizes) const;
  std::string to_string() const;  // As the text format writes it.

  // Whether the two simplify to the same form.
  bool operator==(const Size& other) const;

  // For Braze's own layers.
  explicit Size(const Expr& expr);
  Expr expr() const;

 private:
  int64_t constant_ = 0;
  std::shared_ptr<const Expr> expr_;  // Null for a constant.
};

using Sizes = std::vector<Size>;

BRAZE_API Size operator+(const Size& a, const Size& b);
BRAZE_API Size operator-(const Size& a, const Size& b);
BRAZE_API Size operator-(const Size& a);
BRAZE_API Size operator*(const Size& a, const Size& b);
// Python's `//` and `%`. The divisor must be positive.
BRAZE_API Size floor_div(const Size& a, const Size& b);
BRAZE_API Size operator%(const Size& a, const Size& b);
BRAZE_API Size min(const Size& a, const Size& b);
BRAZE_API Size max(const Size& a, const Size& b);

// For example "f32[B, 2 * N]".
BRAZE_API std::string describe(DType dtype, const Sizes& shape);

}  // namespace braze
