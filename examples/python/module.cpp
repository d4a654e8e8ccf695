// The extension module sennit._core. The build writes its type stubs from the signatures here.

#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <sennit/model.hpp>

#include "arrays.hpp"
#include "shared_model.hpp"

namespace binding {
namespace {

using namespace nb::literals;

/// Returns text from a model's file or from a path, neither of which need be valid UTF-8.
nb::str to_text(std::string_view bytes) {
  PyObject* text =
      PyUnicode_DecodeUTF8(bytes.data(), static_cast<Py_ssize_t>(bytes.size()), "backslashreplace");
  if (text == nullptr) throw nb::python_error{};
  return nb::steal<nb::str>(text);
}

/// Adds an array, a list of arrays for a sequence, or nothing for an optional input's `None`.
void add_input(const sennit::Port& port, nb::handle value, BorrowedInputs& inputs) {
  if (port.is_optional && value.is_none()) return;
  if (!port.is_sequence) return inputs.add(port.name, value);
  if (!nb::isinstance<nb::list>(value) && !nb::isinstance<nb::tuple>(value))
    refuse_python_type(port.name, value, "a list of NumPy arrays, since it is a sequence.");
  if (port.is_optional && nb::len(value) == 0)
    throw sennit::Error{sennit::ErrorCode::unsupported,
                        input_called(port.name) +
                            "is an empty list, which an optional sequence would take as absent; "
                            "pass None or at least one array."};
  for (const nb::handle item : value) inputs.add(port.name, item);
}

void add_inputs(const std::vector<sennit::Port>& ports, const nb::args& in_order,
                const nb::kwargs& by_name, BorrowedInputs& inputs) {
  if (in_order.size() > ports.size())
    throw sennit::Error{std::to_string(in_order.size()) +
                        " inputs are given, but the model takes " + std::to_string(ports.size()) +
                        "."};
  for (std::size_t i = 0; i < in_order.size(); ++i) add_input(ports[i], in_order[i], inputs);
  for (const auto [key, value] : by_name) {
    const auto name = nb::cast<std::string>(key);
    // The library would match a tensor that has no name by its position.
    if (name.empty()) throw sennit::Error{"an input's name is empty."};
    const auto port = std::ranges::find(ports, name, &sennit::Port::name);
    if (port == ports.end()) {
      inputs.add(name, value);  // The model refuses it, unless it replaces a constant.
    } else if (std::cmp_less(port - ports.begin(), in_order.size())) {
      throw sennit::Error{input_called(name) + "is given both in order and by name."};
    } else {
      add_input(*port, value, inputs);
    }
  }
}

/// Takes the tensors out of `outputs`, so that each array lives as long as it alone is needed.
nb::dict take_outputs(const std::vector<sennit::Port>& ports, sennit::Outputs& outputs) {
  nb::dict result;
  for (std::size_t i = 0; i < ports.size(); ++i) {
    nb::list arrays;
    for (const sennit::Tensor& tensor : outputs.sequence(i))
      arrays.append(to_array(std::move(const_cast<sennit::Tensor&>(tensor))));
    nb::object value = arrays;
    if (arrays.size() == 1 && !ports[i].is_sequence) value = arrays[0];
    if (arrays.empty() && ports[i].is_optional) value = nb::none();
    result[to_text(ports[i].name)] = value;
  }
  return result;
}

nb::dict run(SharedModel& shared, const nb::args& in_order, const nb::kwargs& by_name) {
  BorrowedInputs inputs;
  add_inputs(shared.model().inputs(), in_order, by_name, inputs);
  sennit::Outputs outputs = shared.run(inputs.tensors());
  return take_outputs(shared.model().outputs(), outputs);
}

sennit::Precision precision_named(const std::string& name) {
  for (const auto precision : {sennit::Precision::float32, sennit::Precision::bfloat16}) {
    if (to_string(precision) == name) return precision;
  }
  throw sennit::Error{"precision is \"" + name + "\", but must be fp32 or bf16."};
}

std::optional<nb::str> dtype_of(const sennit::Port& port) {
  if (!port.type) return std::nullopt;
  return to_text(to_string(*port.type));
}

nb::object shape_of(const sennit::Port& port) {
  if (!port.shape) return nb::none();
  nb::list axes;
  for (std::size_t axis = 0; axis < port.shape->size(); ++axis) {
    const std::int64_t extent = (*port.shape)[axis];
    if (extent >= 0) {
      axes.append(extent);
    } else if (port.axis_names.empty() || port.axis_names[axis].empty()) {
      axes.append(nb::none());
    } else {
      axes.append(to_text(port.axis_names[axis]));
    }
  }
  return nb::tuple{axes};
}

void bind_error(nb::module_& module) {
  const nb::object type = nb::steal(PyErr_NewExceptionWithDoc(
      "_core.Error",
      "A refusal of a file or an input. `code` names its kind, such as \"malformed_file\".",
      PyExc_RuntimeError, nullptr));
  type.attr("code") = to_text(to_string(sennit::ErrorCode::invalid_argument));
  module.attr("Error") = type;
  nb::register_exception_translator(
      [](const std::exception_ptr& thrown, void* error_type) {
        try {
          std::rethrow_exception(thrown);
        } catch (const sennit::Error& error) {
          const nb::handle raised{static_cast<PyObject*>(error_type)};
          const nb::object instance = raised(to_text(error.what()));
          instance.attr("code") = to_text(to_string(error.code()));
          PyErr_SetObject(raised.ptr(), instance.ptr());
        }
      },
      type.inc_ref().ptr());
}

void bind_port(nb::module_& module) {
  using sennit::Port;
  nb::class_<Port>(module, "Port", "What a model's file declares of an input or an output.")
      .def_prop_ro("name", [](const Port& port) { return to_text(port.name); })
      .def_prop_ro("dtype", dtype_of, "NumPy's name for the element type, or None if undeclared.")
      .def_prop_ro("shape", shape_of,
                   nb::sig("def shape(self, /) -> tuple[int | str | None, ...] | None"),
                   "The extents, or None if undeclared. An open axis has its name, or None.")
      .def_ro("is_sequence", &Port::is_sequence, "True if the value is a list of arrays.")
      .def_ro("is_optional", &Port::is_optional, "True if the value may be None.")
      .def("__repr__", [](const Port& port) {
        return nb::str("Port(name={!r}, dtype={!r}, shape={!r}{}{})")
            .format(to_text(port.name), dtype_of(port), shape_of(port),
                    port.is_sequence ? ", is_sequence=True" : "",
                    port.is_optional ? ", is_optional=True" : "");
      });
}

void bind_model(nb::module_& module) {
  nb::class_<SharedModel>(module, "Model", "A network that any number of threads may run at once.")
      .def(
          "__init__",
          [](SharedModel* self, const std::filesystem::path& path,
             const std::optional<std::filesystem::path>& weights, std::optional<int> threads,
             const std::string& precision) {
            new (self) SharedModel{path, weights.value_or(std::filesystem::path{}), threads,
                                   sennit::ModelOptions{.precision = precision_named(precision)}};
          },
          "path"_a, "weights"_a = nb::none(), nb::kw_only(), "threads"_a.none() = 1,
          "precision"_a = "fp32",
          nb::sig("def __init__(self, path: str | os.PathLike[str], "
                  "weights: str | os.PathLike[str] | None = None, *, threads: int | None = 1, "
                  "precision: typing.Literal['fp32', 'bf16'] = 'fp32') -> None"),
          "Loads a .onnx file, a .prototxt with a caffemodel, or a .relay with safetensors.\n\n"
          "Each run uses `threads` workers. None means one for each CPU.")
      .def("run", run,
           nb::sig("def run(self, /, *in_order: _Input, **by_name: _Input) -> dict[str, _Output]"),
           "Runs the model, and returns its outputs by name, in the model's order.\n\n"
           "The inputs are read in place, so they must be C-contiguous, have the model's types,\n"
           "and not be changed during the run. Each output owns its memory.")
      .def_prop_ro("inputs", [](const SharedModel& self) { return self.model().inputs(); })
      .def_prop_ro("outputs", [](const SharedModel& self) { return self.model().outputs(); })
      .def_prop_ro("threads", &SharedModel::threads, "The number of workers in each run.")
      .def_prop_ro(
          "metadata",
          [](const SharedModel& self) {
            nb::typed<nb::dict, nb::str, nb::str> entries;
            for (const auto& [key, value] : self.model().metadata())
              entries[to_text(key)] = to_text(value);
            return entries;
          },
          "What the model's file says of it, such as `producer_name`.");
}

}  // namespace
}  // namespace binding

NB_MODULE(_core, module) {
  // A daemon thread may still hold a model when the interpreter exits, and that is no fault.
  nanobind::set_leak_warnings(false);
  module.attr("__version__") =
      nanobind::str("{}.{}.{}")
          .format(SENNIT_VERSION_MAJOR, SENNIT_VERSION_MINOR, SENNIT_VERSION_PATCH);
  binding::bind_error(module);
  binding::bind_port(module);
  binding::bind_model(module);
  module.def(
      "instruction_set", [] { return std::string{to_string(sennit::supported_isas().back())}; },
      "Returns the instruction set that models use on this CPU, such as \"avx2\".");
}
