// The parts of DLPack 1's ABI that the distributions' older dlpack.h lacks.
#pragma once

#include <dlpack/dlpack.h>

#include <cstdint>

namespace braze::python {

inline constexpr uint32_t dlpack_major_version = 1;
inline constexpr uint8_t dlpack_bool_code = 6;
inline constexpr uint64_t dlpack_read_only = 1;

struct DLPackVersionNumber {
  uint32_t major = dlpack_major_version;
  uint32_t minor = 0;
};

struct VersionedTensor {
  DLPackVersionNumber version;
  void* manager_ctx = nullptr;
  void (*deleter)(VersionedTensor*) = nullptr;
  uint64_t flags = 0;
  DLTensor dl_tensor{};
};

// What an array type's `__dlpack_c_exchange_api__` holds. Each function returns 0 on success.
struct ExchangeApi {
  using SetError = void (*)(void* context, const char* kind, const char* message);

  DLPackVersionNumber version;
  const ExchangeApi* older;
  int (*allocate)(DLTensor* prototype, VersionedTensor** result, void* context, SetError);
  int (*take)(void* object, VersionedTensor** result);
  int (*wrap)(VersionedTensor* tensor, void** object);
  int (*view)(void* object, DLTensor* result);  // May be null.
  int (*current_stream)(DLDeviceType type, int32_t index, void** stream);
};

}  // namespace braze::python
