// What belongs to the whole process: environment variables and objects that are never destroyed.
#pragma once

#include <cstdlib>
#include <string>

namespace braze {

// Empty if the variable is not set.
inline std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

// At exit the driver may be gone, and the host's static objects may still hold Braze's.
template <typename T>
T& immortal() {
  static T* const object = new T();
  return *object;
}

}  // namespace braze
