// Lists and counts in messages.
#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <utility>

namespace braze {

// Formats what `show` makes of each item.
template <typename Range, typename Show = std::identity>
std::string join(const Range& items, std::string_view separator = ", ", const Show& show = {}) {
  std::string text;
  std::string_view before;
  for (const auto& item : items) {
    text += fmt::format("{}{}", std::exchange(before, separator), std::invoke(show, item));
  }
  return text;
}

// "1 kernel", "2 kernels"
inline std::string counted(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace braze
