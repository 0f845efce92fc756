// PTX's tokens, literals, type names and variable declarations.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ptx/program.h"

namespace braze::sim {

struct Token {
  std::string_view text;
  int line;
};

// Ends with an empty token. Comments and line information are dropped.
std::vector<Token> tokenise(std::string_view text);

std::optional<Type> find_type(std::string_view name);

struct Variable {
  std::string_view name;
  Type type;
  size_t alignment = 1;
  size_t size = 0;  // Zero for an array of unknown length.
};

// A position in a list of tokens.
class Cursor {
 public:
  explicit Cursor(const Token* token) : token_(token) {}

  std::string_view peek() const { return token_->text; }
  int line() const { return token_->line; }
  std::string_view next();
  bool accept(std::string_view text);
  void expect(std::string_view text);
  // Skips a `{ }` group with all that it nests.
  void skip_braces();

  bool at_literal() const;
  // A literal's bits. Floating-point literals take the width of `type`.
  uint64_t literal(Type type = {});
  // The part of a declaration that follows its state space.
  Variable variable();

  [[noreturn]] void fail(const std::string& cause) const;

 private:
  const Token* token_;
};

}  // namespace braze::sim
