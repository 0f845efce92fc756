#include "ptx/syntax.h"

#include <algorithm>
#include <bit>
#include <cctype>

#include "errors.h"

namespace braze::sim {
namespace {

bool is_word_character(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) || c == '_' || c == '$' || c == '%' ||
         c == '.';
}

// A mnemonic is one word with its modifiers, but each directive stands alone.
size_t word_length(std::string_view text) {
  size_t length = 1;
  while (length < text.size()) {
    if (text.substr(length, 2) == "::") {
      length += 2;
    } else if (is_word_character(text[length]) && (text[0] != '.' || text[length] != '.')) {
      ++length;
    } else {
      break;
    }
  }
  return length;
}

size_t length_through(std::string_view text, std::string_view closer) {
  const size_t at = text.find(closer, 1);
  return at == std::string_view::npos ? text.size() : at + closer.size();
}

template <class T, class... Base>
std::optional<T> parse_number(std::string_view text, Base... base) {
  T value{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value, base...);
  return error == std::errc{} && end == text.end() ? std::optional(value) : std::nullopt;
}

std::optional<uint64_t> parse_literal(std::string_view text, bool negative, Type type) {
  const bool wants_double = type.is_float() && type.bits == 64;
  const auto bits_of = [&](double value) -> uint64_t {
    if (negative) value = -value;
    return wants_double ? std::bit_cast<uint64_t>(value)
                        : std::bit_cast<uint32_t>(static_cast<float>(value));
  };
  const int prefix = text.size() > 2 && text[0] == '0' ? std::tolower(text[1]) : 0;
  if (prefix == 'f' || prefix == 'd') {
    const auto bits = parse_number<uint64_t>(text.substr(2), 16);
    if (!bits) return std::nullopt;
    if (prefix == 'f' && wants_double) return bits_of(std::bit_cast<float>(uint32_t(*bits)));
    if (prefix == 'd' && type.is_float() && !wants_double) {
      return bits_of(std::bit_cast<double>(*bits));
    }
    return *bits ^ (uint64_t{negative} << (prefix == 'f' ? 31 : 63));
  }
  if (text.find('.') != std::string_view::npos) {
    const auto value = parse_number<double>(text);
    return value ? std::optional(bits_of(*value)) : std::nullopt;
  }
  if (text.ends_with('U')) text.remove_suffix(1);
  const auto value = prefix == 'x' ? parse_number<uint64_t>(text.substr(2), 16)
                                   : parse_number<uint64_t>(text, text.starts_with('0') ? 8 : 10);
  return value && negative ? std::optional(0 - *value) : value;
}

}  // namespace

std::vector<Token> tokenise(std::string_view text) {
  std::vector<Token> tokens;
  int line = 1;
  while (!text.empty()) {
    size_t length = is_word_character(text[0]) ? word_length(text) : 1;
    const std::string_view word = text.substr(0, length);
    if (text.starts_with("//") || word == ".loc" || word == ".file") {
      length = length_through(text, "\n");
    } else if (text.starts_with("/*")) {
      length = length_through(text, "*/");
    } else if (word == ".pragma") {
      length = length_through(text, ";");
    } else if (!std::isspace(static_cast<unsigned char>(text[0]))) {
      tokens.push_back({word, line});
    }
    line += std::ranges::count(text.substr(0, length), '\n');
    text.remove_prefix(length);
  }
  tokens.push_back({"", line});
  return tokens;
}

std::optional<Type> find_type(std::string_view name) {
  if (name == "pred") return Type{Type::predicate, 1};
  if (name == "bf16" || name == "bf16x2") return Type{Type::brain_floating, 16, name != "bf16"};
  if (name == "f16x2") return Type{Type::floating, 16, true};
  if (name.empty()) return std::nullopt;
  const int bits = parse_number<int>(name.substr(1)).value_or(0);
  if (bits != 8 && bits != 16 && bits != 32 && bits != 64) return std::nullopt;
  switch (name[0]) {
    case 'b':
    case 'u': return Type{Type::unsigned_integer, bits};
    case 's': return Type{Type::signed_integer, bits};
    case 'f': return Type{Type::floating, bits};
    default: return std::nullopt;
  }
}

std::string_view Cursor::next() {
  if (peek().empty()) fail("the text ends too early");
  return token_++->text;
}

bool Cursor::accept(std::string_view text) {
  if (peek() != text) return false;
  ++token_;
  return true;
}

void Cursor::expect(std::string_view text) {
  if (!accept(text)) fail(join("expected '", text, "' but found '", peek(), "'"));
}

void Cursor::skip_braces() {
  expect("{");
  for (int depth = 1; depth > 0;) {
    const std::string_view text = next();
    depth += (text == "{") - (text == "}");
  }
}

bool Cursor::at_literal() const {
  return peek() == "-" || (!peek().empty() && std::isdigit(static_cast<unsigned char>(peek()[0])));
}

uint64_t Cursor::literal(Type type) {
  const bool negative = accept("-");
  const auto value = parse_literal(peek(), negative, type);
  if (!value) fail(join("expected a number but found '", peek(), "'"));
  next();
  return *value;
}

Variable Cursor::variable() {
  Variable variable;
  bool is_pointer = false;  // What follows .ptr describes the memory pointed to.
  while (peek().starts_with('.')) {
    const std::string_view attribute = next();
    if (attribute == ".align") {
      const uint64_t alignment = literal();
      if (!is_pointer) variable.alignment = alignment;
    } else if (const auto type = find_type(attribute.substr(1))) {
      variable.type = *type;
    } else if (attribute == ".ptr") {
      is_pointer = true;
    } else if (!is_pointer) {
      fail(join("unknown attribute ", attribute));
    }
  }
  variable.name = next();
  variable.size = variable.type.bytes();
  if (variable.size == 0) fail(join(variable.name, " needs a type"));
  variable.alignment = std::max(variable.alignment, variable.size);
  while (accept("[")) {
    variable.size *= peek() == "]" ? 0 : literal();
    expect("]");
  }
  return variable;
}

void Cursor::fail(const std::string& cause) const {
  throw PtxError(join("PTX line ", line(), ": ", cause));
}

}  // namespace braze::sim
