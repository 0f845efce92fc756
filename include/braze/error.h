// The exceptions that Braze throws.
#pragma once

#include <stdexcept>

#include "braze/export.h"

namespace braze {

// A wrong graph, file or call, or a failure of the device. The message names the cause.
class BRAZE_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A kernel met an index that is out of range. Outputs may be partly written.
class BRAZE_API IndexError : public Error {
 public:
  using Error::Error;
};

// A fault in Braze itself.
class BRAZE_API InternalError : public Error {
 public:
  using Error::Error;
};

}  // namespace braze
