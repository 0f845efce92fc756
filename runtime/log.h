// Writing messages to the host's sink or to standard error.
#pragma once

#include <string_view>

#include "braze/log.h"

namespace braze {

void log_message(LogLevel level, std::string_view message);

}  // namespace braze
