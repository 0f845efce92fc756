#include "runtime/inspect/text.h"

#include <algorithm>

#include "ir/check.h"

namespace braze {

std::string printable(std::string_view text) {
  std::string result;
  for (const unsigned char c : text) {
    result += c < ' ' || c > '~' ? fmt::format("\\x{:02x}", c) : std::string(1, c);
  }
  return result;
}

std::string escape_html(std::string_view text) {
  std::string result;
  for (const char c : printable(text)) {
    const bool special = std::string_view("&<>\"'").find(c) != std::string_view::npos;
    result += special ? fmt::format("&#{};", int{c}) : std::string(1, c);
  }
  return result;
}

bool is_implicit(const Node& node) { return node.op == Op::broadcast_to && node.name.empty(); }

std::string describe_op(const Node& node) {
  return fmt::format("{}{}{}", printable(node.name), node.name.empty() ? "" : " = ",
                     name_of(node.op));
}

std::string counted(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string join(const std::vector<std::string>& items, std::string_view separator) {
  std::string text;
  for (size_t i = 0; i < items.size(); ++i) text.append(i == 0 ? "" : separator).append(items[i]);
  return text;
}

std::vector<std::string_view> split_lines(std::string_view text) {
  std::vector<std::string_view> lines;
  while (!text.empty()) {
    lines.push_back(text.substr(0, text.find('\n')));
    text.remove_prefix(std::min(text.size(), lines.back().size() + 1));
  }
  return lines;
}

}  // namespace braze
