// Binds compiled graphs, the reference evaluator, and the dispatcher behind braze.jit.
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <array>
#include <memory_resource>

#include "braze/compile.h"
#include "braze/reference.h"
#include "python/bindings/arrays.h"
#include "python/bindings/module.h"

namespace braze::python {
namespace {

using namespace nb::literals;

// A graph's declarations, which calls need in order to name, check and return arrays.
struct Interface {
  explicit Interface(const Graph& graph) : inputs(graph.inputs()), outputs(graph.outputs()) {}

  std::vector<InputInfo> inputs;
  std::vector<OutputInfo> outputs;
};

struct Compiled {
  Graph graph;
  Interface interface;
  CompiledGraph run;
};

// The arrays of one call.
class Call {
  // Room for the lists of a usual call, which then stay off the heap.
  static constexpr size_t usual_inputs = 8;
  std::array<std::byte, 2 * usual_inputs * sizeof(Tensor)> storage_;
  std::pmr::monotonic_buffer_resource arena_{storage_.data(), storage_.size()};

 public:
  explicit Call(std::optional<intptr_t> stream = {}) : chose_stream_(stream.has_value()) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): Python passes streams as integers.
    options.stream = reinterpret_cast<Stream>(stream.value_or(0));
    inputs.reserve(usual_inputs);
    arrays_.reserve(usual_inputs);
  }

  // `name` is called only to word an error.
  template <typename Name>
  void add_input(nb::handle array, const Name& name) {
    arrays_.push_back({array, import(array, name, inputs.emplace_back())});
  }

  void add_inputs(const nb::tuple& arrays, const Interface& interface) {
    for (const nb::handle array : arrays) {
      const size_t i = inputs.size();
      add_input(array, [&] {
        return "input " +
               (i < interface.inputs.size() ? interface.inputs[i].name : std::to_string(i));
      });
    }
  }

  void add_scalar(const std::string& name, nb::handle number) {
    try {
      options.scalars[name] =
          std::visit([](auto value) { return ScalarValue(value); }, literal_of(number).value);
    } catch (const Error& error) {
      throw Error("scalar " + name + ": " + error.what());
    }
  }

  void add_host_values(const std::optional<nb::dict>& scalars, std::optional<SizeValues> sizes) {
    if (sizes) options.sizes = std::move(*sizes);
    if (!scalars) return;
    for (const auto [name, number] : *scalars) add_scalar(nb::cast<std::string>(name), number);
  }

  // Allocates the outputs, and returns the only one, or else a tuple.
  nb::object run(const Compiled& compiled) {
    check_results(compiled.interface);
    check_writes(compiled.interface);
    std::vector<Tensor> outputs;
    {
      const nb::gil_scoped_release unlocked;
      outputs = compiled.run(inputs, options);
    }
    return results(std::move(outputs), compiled.interface, true);
  }

  void run_into(const Compiled& compiled, nb::handle arrays) {
    const std::vector<OutputInfo>& declared = compiled.interface.outputs;
    std::pmr::vector<Tensor> outputs(&arena_);
    outputs.reserve(declared.size());
    // Another thread could empty the caller's list while the GIL is released.
    const nb::tuple held(arrays);
    for (const nb::handle array : held) {
      const size_t i = outputs.size();
      const auto name = [&] {
        return "output " + (i < declared.size() ? declared[i].name : std::to_string(i));
      };
      Tensor& tensor = outputs.emplace_back();
      if (array.is_none() && i < declared.size() && declared[i].into >= 0) continue;
      if (!import(array, name, tensor)) throw Error(name() + " is read-only");
    }
    check_writes(compiled.interface);
    const nb::gil_scoped_release unlocked;
    compiled.run.run(inputs, outputs, options);
  }

  nb::object run_reference(const Graph& graph, const Interface& interface) {
    check_results(interface);
    std::vector<Tensor> outputs;
    {
      const nb::gil_scoped_release unlocked;
      outputs = braze::run_reference(graph, inputs, options.scalars, options.sizes);
    }
    return results(std::move(outputs), interface, false);
  }

  std::pmr::vector<Tensor> inputs{&arena_};
  CallOptions options;

 private:
  struct Source {
    nb::handle array;
    bool writable;
  };

  // Tells whether the array may be written.
  template <typename Name>
  bool import(nb::handle array, const Name& name, Tensor& tensor) try {
    const Framework* framework = framework_of(array);
    if (!framework) throw Error("expected an array with __dlpack__, got " + type_name_of(array));
    const bool writable = import_array(array, *framework, options.stream, tensor);
    if (!framework_) adopt(*framework, tensor.device);
    return writable;
  } catch (const Error& error) {
    throw Error(name() + ": " + error.what());
  }

  // The first array decides the results' type, and on a GPU the stream and the allocator.
  void adopt(const Framework& framework, Device device) {
    framework_ = &framework;
    if (device.kind != DeviceKind::cuda || !framework.api) return;
    const Stream current = current_stream(framework, device);
    // The framework's allocator orders its memory on the current stream alone.
    if (chose_stream_ && options.stream != current) return;
    options.stream = current;
    options.allocator = allocator_of(framework);
  }

  void check_writes(const Interface& interface) const {
    for (const OutputInfo& output : interface.outputs) {
      if (output.into >= 0 && output.into < arrays_.size() && !arrays_[output.into].writable) {
        throw Error("output " + output.name + " goes into input " +
                    interface.inputs[output.into].name + ", which is read-only");
      }
    }
  }

  void check_results(const Interface& interface) const {
    for (const OutputInfo& output : interface.outputs) {
      if (output.dtype == bf16 && output.into < 0 && framework_ && !framework_->has_bf16) {
        throw Error("output " + output.name + " is bf16, which NumPy lacks: cast it");
      }
    }
  }

  nb::object results(std::vector<Tensor> outputs, const Interface& interface, bool in_place) const {
    const auto result = [&](size_t i) {
      const int into = interface.outputs[i].into;
      return in_place && into >= 0
                 ? nb::borrow(arrays_[into].array)
                 : export_array(std::move(outputs[i]), framework_, options.stream);
    };
    if (outputs.size() == 1) return result(0);
    nb::list list;
    for (size_t i = 0; i < outputs.size(); ++i) list.append(result(i));
    return nb::tuple(list);
  }

  bool chose_stream_;
  const Framework* framework_ = nullptr;
  std::pmr::vector<Source> arrays_{&arena_};
};

// Finds the graph that was traced for a call's arguments. A subclass gives `_trace`.
class Dispatcher {
 public:
  nb::object call(const nb::tuple& args, nb::handle kwargs) {
    Call call;
    std::string key;
    std::vector<nb::handle> constants;
    bool nested = false;
    const auto add = [&](nb::handle argument, size_t position) {
      if (PyFloat_Check(argument.ptr())) {
        key += 'f';
        call.add_scalar(std::to_string(call.options.scalars.size()), argument);
      } else if (framework_of(argument)) {
        call.add_input(argument, [&] { return "argument " + std::to_string(position); });
        const Tensor& tensor = call.inputs.back();
        key += static_cast<char>('A' + static_cast<int>(tensor.dtype));
        for (const int64_t extent : tensor.shape) key += extent == 1 ? '1' : 'n';
      } else {
        key += 'c';
        nested |= nb::isinstance<GraphValue>(argument);
        constants.insert(constants.end(), {argument.type(), argument});
      }
    };
    size_t position = 0;
    for (const nb::handle argument : args) add(argument, position++);
    if (kwargs) {
      for (const auto [name, argument] : nb::borrow<nb::dict>(kwargs)) {
        key += 'k';
        constants.push_back(name);
        add(argument, position++);
      }
    }
    if (nested) return nb::find(*this).attr("__wrapped__")(*args, **keywords(kwargs));

    nb::object entry = last_entry_;
    if (!entry || !constants.empty() || key != last_key_) {
      nb::object full_key = nb::bytes(key.data(), key.size());
      if (!constants.empty()) full_key = nb::make_tuple(full_key, nb::tuple(nb::cast(constants)));
      entry = nb::borrow(PyDict_GetItemWithError(traces_.ptr(), full_key.ptr()));
      if (PyErr_Occurred()) {
        nb::python_error cause;
        if (!cause.matches(PyExc_TypeError)) throw std::move(cause);
        nb::raise_from(
            cause, PyExc_TypeError,
            "jit: an argument must be an array, a float, or hashable such as a tuple (%S)",
            cause.value().ptr());
      }
      if (!entry) traces_[full_key] = entry = trace(call, args, keywords(kwargs));
      last_key_ = key;
      last_entry_ = entry;
    }
    const nb::handle compiled = PyTuple_GET_ITEM(entry.ptr(), 0);
    const nb::handle pack = PyTuple_GET_ITEM(entry.ptr(), 1);
    const nb::object result = call.run(*nb::inst_ptr<Compiled>(compiled));
    return pack.is_none() ? result : pack(result);
  }

  nb::list compiled() const {
    nb::list list;
    for (const auto [key, entry] : traces_) list.append(entry[0]);
    return list;
  }

 private:
  static nb::dict keywords(nb::handle kwargs) {
    return kwargs ? nb::borrow<nb::dict>(kwargs) : nb::dict();
  }

  // A CompiledGraph, and what packs its results.
  nb::object trace(const Call& call, const nb::tuple& args, const nb::dict& kwargs) const {
    nb::list types;
    for (const Tensor& input : call.inputs) {
      types.append(
          nb::make_tuple(input.dtype, std::vector(input.shape.begin(), input.shape.end())));
    }
    const nb::object traced = nb::find(*this).attr("_trace")(args, kwargs, types);
    return nb::make_tuple(nb::cast<nb::pointer_and_handle<Compiled>>(traced[0]).h, traced[1]);
  }

  nb::dict traces_;
  // The last call's, since a loop repeats it.
  std::string last_key_;
  nb::object last_entry_;
};

nb::object call_dispatcher(nb::handle self, const nb::tuple& args, nb::handle kwargs) {
  return nb::inst_ptr<Dispatcher>(self)->call(args, kwargs);
}

nb::object call_compiled(nb::handle self, const nb::tuple& inputs, nb::handle kwargs) {
  if (kwargs) return self.attr("_call_with_options")(*inputs, **kwargs);
  const Compiled& compiled = *nb::inst_ptr<Compiled>(self);
  Call call;
  call.add_inputs(inputs, compiled.interface);
  return call.run(compiled);
}

// A type's call as a slot. A bound `__call__` would cost a tenth of a tiny call.
template <nb::object (*Body)(nb::handle self, const nb::tuple& args, nb::handle kwargs)>
nb::type_slots call_slot() {
  static constexpr ternaryfunc call = [](PyObject* self, PyObject* args, PyObject* kwargs) {
    try {
      if (!nb::inst_ready(self)) throw nb::type_error("the object is not initialised");
      return Body(self, nb::borrow<nb::tuple>(args), kwargs).release().ptr();
    } catch (...) {
      // Only nanobind's own functions translate exceptions.
      const auto rethrow = [error = std::current_exception()] { std::rethrow_exception(error); };
      return PyObject_CallNoArgs(nb::cpp_function(rethrow).ptr());
    }
  };
  static const std::array<PyType_Slot, 2> slots{{{Py_tp_call, reinterpret_cast<void*>(call)}}};
  return nb::type_slots(slots.data());
}

std::string dump(const Compiled& self, std::string_view what, const nb::args& inputs,
                 std::optional<SizeValues> sizes, const std::string& target) {
  Call call;
  call.add_inputs(inputs, self.interface);
  CallSpec spec{.sizes = std::move(sizes).value_or(SizeValues{})};
  const nb::gil_scoped_release unlocked;
  if (!call.inputs.empty()) spec = self.run.call_spec(call.inputs, {}, spec.sizes);
  return self.run.dump(what, spec, {target});
}

Compiled compile_graph(const Graph& graph, bool autotune) {
  // The copy lets another thread go on building.
  Graph copy = graph;
  const nb::gil_scoped_release unlocked;
  CompiledGraph run = compile(copy, {.autotune = autotune});
  Interface interface(copy);
  return {std::move(copy), std::move(interface), std::move(run)};
}

void bind_compiled(nb::module_& module) {
  using Scalars = std::optional<nb::dict>;
  nb::class_<Compiled>(module, "CompiledGraph", "A graph that runs on the device of its arrays.",
                       call_slot<call_compiled>())
      .def_prop_ro("graph", [](const Compiled& self) { return self.graph; })
      .def(
          "_call_with_options",
          [](const Compiled& self, const nb::args& inputs, const Scalars& scalars,
             std::optional<SizeValues> sizes, std::optional<std::string_view> device,
             std::optional<intptr_t> stream, int threads) {
            Call call(stream);
            call.add_inputs(inputs, self.interface);
            call.add_host_values(scalars, std::move(sizes));
            if (device) call.options.device = parse_device(*device);
            call.options.threads = threads;
            return call.run(self);
          },
          "inputs"_a, "scalars"_a = nb::none(), "sizes"_a = nb::none(), "device"_a = nb::none(),
          "stream"_a = nb::none(), "threads"_a = 0)
      .def(
          "run",
          [](const Compiled& self, const nb::sequence& inputs, const nb::sequence& outputs,
             const Scalars& scalars, std::optional<SizeValues> sizes,
             std::optional<nb::list> launched, std::optional<intptr_t> stream, int threads) {
            const nb::tuple held(inputs);
            Call call(stream);
            call.add_inputs(held, self.interface);
            call.add_host_values(scalars, std::move(sizes));
            std::vector<std::string> labels;
            if (launched) call.options.launched = &labels;
            call.options.threads = threads;
            call.run_into(self, outputs);
            if (launched) launched->extend(nb::cast(labels));
          },
          "inputs"_a, "outputs"_a, "scalars"_a = nb::none(), "sizes"_a = nb::none(),
          "launched"_a = nb::none(), "stream"_a = nb::none(), "threads"_a = 0)
      .def("dump", dump, "what"_a, "inputs"_a, "sizes"_a = nb::none(), "target"_a = "")
      .def(
          "explain",
          [](const Compiled& self, const nb::args& inputs, std::optional<SizeValues> sizes,
             const std::string& target) {
            return dump(self, "explain", inputs, std::move(sizes), target);
          },
          "inputs"_a, "sizes"_a = nb::none(), "target"_a = "");
  module.def("compile", compile_graph, "graph"_a, nb::kw_only(), "autotune"_a = false);
  module.def(
      "run_reference",
      [](const Graph& graph, const nb::args& inputs, const Scalars& scalars,
         std::optional<SizeValues> sizes) {
        const Interface interface(graph);
        Call call;
        call.add_inputs(inputs, interface);
        call.add_host_values(scalars, std::move(sizes));
        return call.run_reference(Graph(graph), interface);
      },
      "graph"_a, "inputs"_a, "scalars"_a = nb::none(), "sizes"_a = nb::none());
}

}  // namespace

void bind_calls(nb::module_& module) {
  bind_compiled(module);
  nb::class_<Dispatcher>(module, "Dispatcher", call_slot<call_dispatcher>())
      .def(nb::init<>())
      .def_prop_ro("compiled", &Dispatcher::compiled);
}

}  // namespace braze::python
