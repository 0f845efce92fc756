// The few definitions that generated CUDA needs, since it includes no header.
#pragma once

#include <set>
#include <string>
#include <string_view>

namespace braze {

// The definitions of the helpers among `identifiers`, and of those that they use, in order.
std::string cuda_helpers(std::set<std::string, std::less<>> identifiers);

// Adds the identifiers in `code` to `identifiers`.
void collect_identifiers(std::string_view code, std::set<std::string, std::less<>>& identifiers);

// Hands out identifiers that are near the user's names, and that clash with nothing.
class CudaNames {
 public:
  std::string take(std::string_view wanted);

 private:
  std::set<std::string> taken_;
};

// The text as a line comment that nothing in it can end or extend.
std::string cuda_comment(std::string_view text);

}  // namespace braze
