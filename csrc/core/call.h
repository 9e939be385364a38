// How a kernel meets Python. A kernel is `void name(Call&, arguments...)`, followed by
// `EXPORT(name)`. It runs without the GIL, and Python receives the tensors that it allocated.
#pragma once

#include <optional>
#include <type_traits>
#include <utility>

#include "core/tensor.h"

struct _object;
struct _ts;

namespace compat {

using Object = _object;

class Call {
 public:
  Call();
  Call(const Call&) = delete;
  ~Call();

  // Torch's thread count at the time of the call.
  int threads;

  // A new, uninitialised tensor. Only the calling thread may ask for one.
  template <class T>
  T* output(Shape shape) {
    return static_cast<T*>(allocate(kDType<T>, shape));
  }
  void* allocate(DType dtype, Shape shape);

  void release_gil();
  void acquire_gil();
  // The one output, or a tuple of several.
  Object* result();

 private:
  std::vector<Object*> outputs_;
  _ts* released_ = nullptr;
};

void read_argument(Object* argument, int64_t& value);
void read_argument(Object* argument, double& value);
void read_argument(Object* argument, bool& value);
void read_argument(Object* argument, DType& value);
void read_argument(Object* argument, Ints& value);
void read_argument(Object* argument, Floats& value);
void read_argument(Object* argument, Tensor& value);
void read_argument(Object* argument, std::optional<Tensor>& value);

using Entry = void (*)(Call&, Object* const* arguments, size_t count);
bool register_entry(const char* name, Entry entry);

// Never inlined, since a kernel has a dozen of them, each to be freed on two paths.
template <class T>
struct Argument {
  [[gnu::noinline]] Argument(Object* argument) { read_argument(argument, value); }
  [[gnu::noinline]] ~Argument() {}
  T value;
};

template <class... Parameters, size_t... Place>
void invoke(void (*kernel)(Call&, Parameters...), Call& call, Object* const* arguments,
            std::index_sequence<Place...>) {
  const auto run = [&](const Argument<std::decay_t<Parameters>>&... read) {
    call.release_gil();
    kernel(call, read.value...);
  };
  run(arguments[Place]...);
}

template <class... Parameters>
void invoke(void (*kernel)(Call&, Parameters...), Call& call, Object* const* arguments,
            size_t count) {
  require(count == sizeof...(Parameters), "wrong number of arguments");
  invoke(kernel, call, arguments, std::index_sequence_for<Parameters...>{});
}

#define EXPORT(kernel)                                                       \
  [[maybe_unused]] const bool kernel##_is_exported = register_entry(         \
      #kernel, [](Call& call, Object* const* arguments, size_t count) {      \
        invoke(kernel, call, arguments, count);                              \
      })

}  // namespace compat
