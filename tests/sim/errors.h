// The errors that PTX can cause when it loads and when it runs, and the text of their messages.
#pragma once

#include <array>
#include <charconv>
#include <stdexcept>
#include <string>
#include <type_traits>

#include "control.h"

namespace braze::sim {

// PTX that is malformed, or that the simulator does not know.
struct PtxError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// What a detector found. The executor adds the kernel, the thread and the PTX line.
struct Fault : std::runtime_error {
  Fault(FaultKind kind, const std::string& cause, int lane = 0)
      : std::runtime_error(cause), kind(kind), lane(lane) {}
  FaultKind kind;
  int lane;
};

template <class... Parts>
[[gnu::cold, gnu::noinline]] std::string join(const Parts&... parts) {
  std::string text;
  const auto append = [&]<class Part>(const Part& part) {
    if constexpr (std::is_integral_v<Part>) {
      text += std::to_string(part);
    } else if constexpr (std::is_same_v<Part, Extent>) {
      text += join("(", part[0], ", ", part[1], ", ", part[2], ")");
    } else {
      text += part;
    }
  };
  (append(parts), ...);
  return text;
}

inline std::string hex(uint64_t value) {
  std::array<char, 16> digits{};
  char* end = std::to_chars(digits.begin(), digits.end(), value, 16).ptr;
  return "0x" + std::string(digits.data(), end);
}

}  // namespace braze::sim
