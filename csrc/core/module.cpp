// The Python module, on the limited API. It reaches torch through Python, so one build serves
// every version of both.
#include <Python.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include <deque>
#include <memory>

#include "core/call.h"
#include "core/interrupt.h"

namespace compat {
namespace {

// Thrown when Python's own error is already set.
struct PythonError {};

struct Release {
  void operator()(PyObject* object) const { Py_DECREF(object); }
};
using Owned = std::unique_ptr<PyObject, Release>;

Owned own(PyObject* object) {
  if (!object) throw PythonError{};
  return Owned(object);
}

struct {
  PyObject *tensor_class, *empty, *get_num_threads, *cpu;
  PyObject* dtypes[std::size(kDTypeNames)];
} torch;

void find_torch() {
  Owned module = own(PyImport_ImportModule("torch"));
  auto keep = [&](const char* name) {
    return own(PyObject_GetAttrString(module.get(), name)).release();
  };
  torch.tensor_class = keep("Tensor");
  torch.empty = keep("empty");
  torch.get_num_threads = keep("get_num_threads");
  torch.cpu = own(PyObject_CallMethod(module.get(), "device", "s", "cpu")).release();
  for (size_t i = 0; i < std::size(kDTypeNames); ++i) torch.dtypes[i] = keep(kDTypeNames[i]);
}

void* address_of(PyObject* tensor) {
  void* address = PyLong_AsVoidPtr(own(PyObject_CallMethod(tensor, "data_ptr", nullptr)).get());
  if (PyErr_Occurred()) throw PythonError{};
  return address;
}

template <class T>
void read_sequence(PyObject* argument, std::vector<T>& values) {
  Owned items = own(PySequence_Tuple(argument));
  values.resize(PyTuple_Size(items.get()));
  for (size_t i = 0; i < values.size(); ++i)
    read_argument(PyTuple_GetItem(items.get(), i), values[i]);
}

// Faulting in a large output page by page takes longer than a memory-bound kernel does.
void prefer_huge_pages(void* address, size_t bytes) {
  if (bytes < (4 << 20)) return;
  const size_t lead = -reinterpret_cast<uintptr_t>(address) % sysconf(_SC_PAGESIZE);
  madvise(static_cast<char*>(address) + lead, bytes - lead, MADV_HUGEPAGE);
}

// Lets Python run its signal handlers during a long call, which ends if one of them raises.
class SignalWatch final : Watch {
 public:
  explicit SignalWatch(Call& call) : call_(call) {}

 private:
  // Taking the GIL from a busy thread costs 5 ms, so it must be seldom.
  static constexpr int64_t kMillisecondsApart = 250;

  static int64_t milliseconds() {
    timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
  }

  void check() override {
    if (milliseconds() < due_) return;
    // Python runs handlers on the main thread only.
    if (syscall(SYS_gettid) == getpid()) {
      call_.acquire_gil();
      const bool has_raised = PyErr_CheckSignals() != 0;
      call_.release_gil();
      if (has_raised) throw PythonError{};
    }
    due_ = milliseconds() + kMillisecondsApart;
  }

  Call& call_;
  int64_t due_ = milliseconds() + kMillisecondsApart;
};

struct Export {
  PyMethodDef method;
  Entry entry;
};

std::deque<Export>& exports() {
  static std::deque<Export> all;
  return all;
}

PyObject* run(PyObject* index, PyObject* const* arguments, Py_ssize_t count) {
  const Export& kernel = exports()[PyLong_AsSize_t(index)];
  try {
    Call call;
    SignalWatch watch(call);
    kernel.entry(call, arguments, count);
    call.acquire_gil();
    return call.result();
  } catch (const PythonError&) {
    return nullptr;
  } catch (const std::bad_alloc&) {
    return PyErr_Format(PyExc_MemoryError, "%s: out of memory", kernel.method.ml_name);
  } catch (const std::exception& error) {
    return PyErr_Format(PyExc_ValueError, "%s: %s", kernel.method.ml_name, error.what());
  }
}

PyObject* create_module(PyModuleDef* definition) {
  try {
    find_torch();
    Owned module = own(PyModule_Create(definition));
    for (size_t i = 0; i < exports().size(); ++i) {
      PyMethodDef& method = exports()[i].method;
      Owned function = own(PyCFunction_New(&method, own(PyLong_FromSize_t(i)).get()));
      if (PyObject_SetAttrString(module.get(), method.ml_name, function.get())) return nullptr;
    }
    return module.release();
  } catch (const PythonError&) {
    return nullptr;
  }
}

}  // namespace

bool register_entry(const char* name, Entry entry) {
  auto function = reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(run));
  exports().push_back({{name, function, METH_FASTCALL, nullptr}, entry});
  return true;
}

Call::Call() : threads(PyLong_AsLong(own(PyObject_CallNoArgs(torch.get_num_threads)).get())) {}

Call::~Call() {
  acquire_gil();
  for (PyObject* output : outputs_) Py_DECREF(output);
}

void Call::release_gil() { released_ = PyEval_SaveThread(); }

void Call::acquire_gil() {
  if (released_) PyEval_RestoreThread(released_);
  released_ = nullptr;
}

PyObject* Call::result() {
  if (outputs_.size() == 1) return Py_NewRef(outputs_[0]);
  Owned tuple = own(PyTuple_New(outputs_.size()));
  for (size_t i = 0; i < outputs_.size(); ++i)
    PyTuple_SetItem(tuple.get(), i, Py_NewRef(outputs_[i]));
  return tuple.release();
}

void* Call::allocate(DType dtype, Shape shape) {
  acquire_gil();
  size_t bytes = kDTypeBytes[static_cast<int>(dtype)];
  {
    Owned sizes = own(PyTuple_New(shape.size()));
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      PyTuple_SetItem(sizes.get(), axis, own(PyLong_FromLongLong(shape[axis])).release());
      bytes *= shape[axis];
    }
    Owned arguments = own(PyTuple_Pack(1, sizes.get()));
    Owned keywords = own(Py_BuildValue("{sOsO}", "dtype", torch.dtypes[static_cast<int>(dtype)],
                                       "device", torch.cpu));
    outputs_.push_back(own(PyObject_Call(torch.empty, arguments.get(), keywords.get())).release());
  }
  void* address = address_of(outputs_.back());
  require(address || !bytes, "an output has no memory");
  release_gil();
  prefer_huge_pages(address, bytes);
  return address;
}

void read_argument(PyObject* argument, int64_t& value) {
  value = PyLong_AsLongLong(argument);
  if (PyErr_Occurred()) throw PythonError{};
}

void read_argument(PyObject* argument, double& value) {
  value = PyFloat_AsDouble(argument);
  if (PyErr_Occurred()) throw PythonError{};
}

void read_argument(PyObject* argument, bool& value) {
  require(PyBool_Check(argument), "expected a bool");
  value = argument == Py_True;
}

void read_argument(PyObject* argument, DType& value) {
  size_t known = 0;
  while (known < std::size(torch.dtypes) && torch.dtypes[known] != argument) ++known;
  require(known < std::size(torch.dtypes), "a tensor has an unsupported dtype");
  value = static_cast<DType>(known);
}

void read_argument(PyObject* argument, Ints& values) { read_sequence(argument, values); }

void read_argument(PyObject* argument, Floats& values) { read_sequence(argument, values); }

void read_argument(PyObject* argument, Tensor& tensor) {
  require(PyObject_IsInstance(argument, torch.tensor_class) == 1, "expected a tensor");
  require(own(PyObject_GetAttrString(argument, "is_cpu")).get() == Py_True,
          "a tensor is not on the CPU");
  read_argument(own(PyObject_GetAttrString(argument, "dtype")).get(), tensor.dtype);
  read_sequence(own(PyObject_GetAttrString(argument, "shape")).get(), tensor.shape);
  read_sequence(own(PyObject_CallMethod(argument, "stride", nullptr)).get(), tensor.strides);
  tensor.address = address_of(argument);
  require(tensor.address || !tensor.count(), "a tensor has no memory");
}

void read_argument(PyObject* argument, std::optional<Tensor>& tensor) {
  if (argument != Py_None) read_argument(argument, tensor.emplace());
}

}  // namespace compat

#define QUOTE_(name) #name
#define QUOTE(name) QUOTE_(name)
#define INIT_(name) PyInit_##name
#define INIT(name) INIT_(name)

PyMODINIT_FUNC INIT(MODULE_NAME)() {
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, QUOTE(MODULE_NAME), nullptr, -1, nullptr,
                                   nullptr, nullptr, nullptr, nullptr};
  return compat::create_module(&definition);
}
