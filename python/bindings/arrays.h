// Arrays of any framework as tensors, and back, through DLPack.
#pragma once

#include <nanobind/nanobind.h>

#include "braze/call.h"
#include "python/bindings/dlpack_abi.h"

namespace braze::python {

namespace nb = nanobind;

// What is known about one type of array.
struct Framework {
  const ExchangeApi* api = nullptr;  // If set, no Python code runs to exchange an array.
  nb::object from_dlpack;            // None if results stay braze.Array.
  bool immutable = false;
  bool has_bf16 = true;
  bool is_torch = false;
};

// Null unless `object` is an array. The result lives as long as the process.
const Framework* framework_of(nb::handle object);

// Fills `tensor`, which is valid while the array lives, and tells whether it may be written.
// A producer that queues work on streams makes `stream` wait for it.
bool import_array(nb::handle array, const Framework& framework, Stream stream, Tensor& tensor);

// `tensor` owns its memory, and is being written in the order of `stream`.
nb::object export_array(Tensor&& tensor, const Framework* framework, Stream stream);

// For a framework with an `api`.
Stream current_stream(const Framework& framework, Device device);
Allocator allocator_of(const Framework& framework);

}  // namespace braze::python
