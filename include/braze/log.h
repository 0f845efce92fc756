// Where Braze's messages go.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include "braze/export.h"

namespace braze {

enum class LogLevel : uint8_t { debug, info, warning, off };

// Called from any thread, one message at a time. It must not call Braze.
using LogSink = std::function<void(LogLevel level, std::string_view message)>;

// An empty sink restores standard error.
BRAZE_API void set_log_sink(LogSink sink);

// It starts as BRAZE_LOG (debug, info, warning or off), or else warning.
BRAZE_API void set_log_level(LogLevel level);

}  // namespace braze
