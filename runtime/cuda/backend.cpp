// One GPU as a Backend.
#include "runtime/backend.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <memory_resource>
#include <mutex>

#include "braze/cuda.h"
#include "codegen/emit_cuda.h"
#include "ir/check.h"
#include "runtime/cuda/driver.h"
#include "runtime/cuda/nvrtc.h"
#include "runtime/log.h"
#include "runtime/process.h"
#include "runtime/stack_arena.h"

namespace braze {
namespace {

// The pool keeps this much mapped across synchronisations, since mapping it again is slow.
constexpr uint64_t pool_release_bytes = uint64_t{16} << 30;

CUdeviceptr address_of(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }
// NOLINTNEXTLINE(performance-no-int-to-ptr): the driver gives addresses as integers.
void* pointer_to(CUdeviceptr address) { return reinterpret_cast<void*>(address); }
CUstream native(Stream stream) { return static_cast<CUstream>(stream); }

// Makes a context current, and gives the host's own back afterwards. It does not throw, so that
// deleters can use it: if it fails, so does the next driver call.
class ContextScope {
 public:
  ContextScope(const Driver& api, CUcontext context) : api_(api) {
    CUcontext current = nullptr;
    api.cuCtxGetCurrent(&current);
    pushed_ = current != context && api.cuCtxPushCurrent(context) == CUDA_SUCCESS;
  }
  ContextScope(const ContextScope&) = delete;
  ~ContextScope() {
    CUcontext popped = nullptr;
    if (pushed_) api_.cuCtxPopCurrent(&popped);
  }

 private:
  const Driver& api_;
  bool pushed_;
};

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(int index) : index_(index) {
    api_.check(api_.cuDeviceGet(&device_, index), "find the GPU");
    std::array<char, 256> name{};
    api_.check(api_.cuDeviceGetName(name.data(), name.size(), device_), "read the GPU's name");
    target_ = gpu_target(name.data(),
                         10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                             attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
                         attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT));
    api_.check(api_.cuDevicePrimaryCtxRetain(&context_, device_), "open the GPU's context");
    const ContextScope scope(api_, context_);
    create_error_flag();
    if (attribute(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)) create_pool();
  }

  Target target(const TargetSpec& spec) const override {
    TargetSpec named = spec;
    if (named.name.empty()) {
      if (spec.sm_count == 0) return target_;
      named.name = fmt::format("cuda:{}", index_);
    }
    Target target = resolve_target(named);
    target.max_cluster = std::min(target.max_cluster, target_.max_cluster);
    return target;
  }

  std::string model() const override { return target_.name; }

  std::string compiler_identity() const override {
    return fmt::format("{} for sm_{}", nvrtc_identity(), target_.arch);
  }

  std::string compile(const Kernel& kernel) const override {
    return compile_source(emit_cuda(kernel).text);
  }

  // A GPU that is newer than NVRTC gets PTX, which the driver finishes.
  std::string compile_source(const std::string& source) const override {
    const int arch = nearest_architecture(target_.arch);
    const GpuCode form = arch == target_.arch ? GpuCode::cubin : GpuCode::ptx;
    NvrtcResult result = compile_cuda(source, arch, form);
    if (!result.warnings.empty()) log_message(LogLevel::debug, result.warnings);
    return std::move(form == GpuCode::cubin ? result.cubin : result.ptx);
  }

  LoadedKernel load(const std::string& code, const Kernel& kernel) override {
    const ContextScope scope(api_, context_);
    CUmodule module = nullptr;
    api_.check(api_.cuModuleLoadData(&module, code.c_str()), "load a kernel");
    std::shared_ptr<void> owner(module, [this, module](void*) { drop({.module = module}); });
    CUfunction function = nullptr;
    api_.check(api_.cuModuleGetFunction(&function, module, kernel.name.c_str()), "find a kernel");
    return {.entry = function, .threads = kernel.threads, .code = std::move(owner)};
  }

  std::shared_ptr<void> allocate(int64_t bytes, Stream stream) override {
    if (!pool_) {
      release_dropped(stream);
      return allocate_lasting(bytes);
    }
    const ContextScope scope(api_, context_);
    CUdeviceptr address = 0;
    check_allocation(api_.cuMemAllocFromPoolAsync(&address, bytes, pool_, native(stream)), bytes);
    return {pointer_to(address), [this, address, stream](void*) {
              const ContextScope scope(api_, context_);
              api_.cuMemFreeAsync(address, native(stream));
            }};
  }

  std::shared_ptr<void> allocate_lasting(int64_t bytes) override {
    const ContextScope scope(api_, context_);
    CUdeviceptr address = 0;
    check_allocation(api_.cuMemAlloc(&address, bytes), bytes);
    return {pointer_to(address), [this, address](void*) { drop({.memory = address}); }};
  }

  void release_dropped(Stream stream) override {
    const ContextScope scope(api_, context_);
    if (is_capturing(stream)) return;
    std::vector<Resource> resources;
    {
      const std::lock_guard lock(mutex_);
      resources.swap(dropped_);
    }
    if (resources.empty()) return;
    const bool idle = api_.cuCtxSynchronize() == CUDA_SUCCESS;
    for (const Resource& resource : resources) {
      if (!idle) {
        drop(resource);
      } else if (resource.module) {
        api_.cuModuleUnload(resource.module);
      } else {
        api_.cuMemFree(resource.memory);
      }
    }
  }

  void copy(void* to, const void* from, int64_t bytes, Direction direction,
            Stream stream) override {
    const ContextScope scope(api_, context_);
    const CUresult result =
        direction == Direction::to_device
            ? api_.cuMemcpyHtoDAsync(address_of(to), from, bytes, native(stream))
        : direction == Direction::to_host
            ? api_.cuMemcpyDtoHAsync(to, address_of(from), bytes, native(stream))
            : api_.cuMemcpyDtoDAsync(address_of(to), address_of(from), bytes, native(stream));
    api_.check(result, "copy a tensor");
    synchronize(stream);
  }

  void synchronize(Stream stream) override {
    const ContextScope scope(api_, context_);
    api_.check(api_.cuStreamSynchronize(native(stream)), "finish the GPU's work");
  }

  bool is_capturing(Stream stream) const override {
    const ContextScope scope(api_, context_);
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    return api_.cuStreamIsCapturing(native(stream), &capture) != CUDA_SUCCESS ||
           capture != CU_STREAM_CAPTURE_STATUS_NONE;
  }

  double time(const std::function<void()>& body, Stream stream) override {
    const ContextScope scope(api_, context_);
    const auto create = [&] {
      CUevent event = nullptr;
      api_.check(api_.cuEventCreate(&event, CU_EVENT_DEFAULT), "create an event");
      return std::unique_ptr<CUevent_st, decltype(api_.cuEventDestroy)>(event, api_.cuEventDestroy);
    };
    const auto start = create();
    const auto stop = create();
    // An untimed run keeps the GPU busy while the host queues the timed one.
    for (CUevent event : {start.get(), stop.get()}) {
      body();
      api_.check(api_.cuEventRecord(event, native(stream)), "record an event");
    }
    synchronize(stream);
    float milliseconds = 0;
    api_.check(api_.cuEventElapsedTime(&milliseconds, start.get(), stop.get()), "time a kernel");
    return milliseconds / 1e3;
  }

  void launch(const LoadedKernel& kernel, std::span<uint64_t> arguments, LaunchSize size,
              Stream stream, const CallOptions&) override {
    StackArena arena;
    std::pmr::vector<void*> parameters(arguments.size(), &arena);
    for (size_t i = 0; i < arguments.size(); ++i) parameters[i] = &arguments[i];
    const ContextScope scope(api_, context_);
    api_.check(
        api_.cuLaunchKernel(static_cast<CUfunction>(kernel.entry), size.grid, 1, 1, kernel.threads,
                            1, 1, 0, native(stream), parameters.data(), nullptr),
        "launch a kernel");
  }

 private:
  // Freeing either kind waits for the GPU, which a warm call must never do.
  struct Resource {
    CUmodule module = nullptr;
    CUdeviceptr memory = 0;
  };

  void drop(const Resource& resource) {
    const std::lock_guard lock(mutex_);
    dropped_.push_back(resource);
  }

  int attribute(CUdevice_attribute which) const {
    int value = 0;
    api_.check(api_.cuDeviceGetAttribute(&value, which, device_), "read the GPU's attributes");
    return value;
  }

  void check_allocation(CUresult result, int64_t bytes) const {
    if (result == CUDA_SUCCESS) return;
    api_.raise(result, fmt::format("allocate {} bytes on cuda:{}", bytes, index_));
  }

  void create_error_flag() {
    void* host = nullptr;
    CUdeviceptr address = 0;
    api_.check(api_.cuMemHostAlloc(&host, sizeof(int32_t), CU_MEMHOSTALLOC_DEVICEMAP),
               "allocate the GPU's error flag");
    api_.check(api_.cuMemHostGetDevicePointer(&address, host, 0), "map the GPU's error flag");
    error_flag = {.host = new (host) int32_t(0), .device = address};
  }

  // Braze's own, so that the host's default pool keeps its settings.
  void create_pool() {
    const CUmemPoolProps properties = {
        .allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
        .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = index_}};
    api_.check(api_.cuMemPoolCreate(&pool_, &properties), "create a memory pool");
    cuuint64_t threshold = pool_release_bytes;
    api_.check(api_.cuMemPoolSetAttribute(pool_, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold),
               "set up the memory pool");
  }

  const Driver& api_ = driver();
  const int index_;
  CUdevice device_ = 0;
  CUcontext context_ = nullptr;
  CUmemoryPool pool_ = nullptr;
  Target target_;
  std::mutex mutex_;
  std::vector<Resource> dropped_;
};

struct Gpus {
  std::vector<std::atomic<Backend*>> by_index =
      std::vector<std::atomic<Backend*>>(driver().device_count);
};

struct OpenedGpus {
  std::mutex mutex;
  std::vector<Backend*> backends;
};

}  // namespace

Backend& cuda_backend(int index) {
  auto& by_index = immortal<Gpus>().by_index;
  if (index < 0 || index >= by_index.size()) {
    fail("there is no cuda:{}: the driver finds {} GPU(s)", index, by_index.size());
  }
  if (!by_index[index]) {
    OpenedGpus& opened = immortal<OpenedGpus>();
    const std::lock_guard lock(opened.mutex);
    if (!by_index[index]) by_index[index] = opened.backends.emplace_back(new CudaBackend(index));
  }
  return *by_index[index];
}

std::vector<Backend*> opened_cuda_backends() {
  OpenedGpus& opened = immortal<OpenedGpus>();
  const std::lock_guard lock(opened.mutex);
  return opened.backends;
}

CudaStatus cuda_status() {
  try {
    const int count = driver().device_count;
    nvrtc_identity();
    return {.device_count = count};
  } catch (const Error& error) {
    return {.missing = error.what()};
  }
}

}  // namespace braze
