// Stands in for csrc/core/module.cpp where there is no Python: it reads calls from standard input,
// and writes their outputs to standard output. emulated.py is the other end.
#include <cstdio>
#include <cstdlib>
#include <map>

#include "core/call.h"

// A tensor's integers are its dtype, its shape and its strides. None has no integers.
struct _object {
  compat::Ints integers;
  compat::Floats numbers;
  std::vector<char> bytes;
};

namespace compat {
namespace {

int thread_count;

auto& entries() {
  static std::map<std::string, Entry> all;
  return all;
}

template <class T>
void receive(std::vector<T>& values) {
  int64_t bytes;
  if (!std::fread(&bytes, sizeof bytes, 1, stdin)) std::exit(0);
  values.resize(bytes / sizeof(T));
  if (bytes && !std::fread(values.data(), bytes, 1, stdin)) std::exit(1);
}

template <class Values>
void send(const Values& values) {
  const int64_t bytes = values.size() * sizeof values[0];
  std::fwrite(&bytes, sizeof bytes, 1, stdout);
  std::fwrite(values.data(), 1, bytes, stdout);
}

Object receive_object() {
  Object object;
  receive(object.integers), receive(object.numbers), receive(object.bytes);
  return object;
}

// The answer is an error, or an empty one and the outputs.
void serve_one_call() {
  const Object head = receive_object();
  thread_count = head.integers[0];
  std::vector<Object> arguments(head.integers[1]);
  std::vector<Object*> places;
  for (Object& argument : arguments) places.push_back(&(argument = receive_object()));
  try {
    Call call;
    entries().at({head.bytes.begin(), head.bytes.end()})(call, places.data(), places.size());
    send(std::string());
    call.result();
  } catch (const std::exception& error) {
    send(std::string(error.what()));
  }
  std::fflush(stdout);
}

}  // namespace

bool register_entry(const char* name, Entry entry) { return entries().emplace(name, entry).second; }

Call::Call() : threads(thread_count) {}
Call::~Call() {
  for (Object* output : outputs_) delete output;
}
void Call::release_gil() {}

void* Call::allocate(DType dtype, Shape shape) {
  Object* output = outputs_.emplace_back(new Object{{int64_t(dtype)}, {}, {}});
  output->integers.insert(output->integers.end(), shape.begin(), shape.end());
  const int64_t count = Tensor{nullptr, dtype, {shape.begin(), shape.end()}, {}}.count();
  output->bytes.assign(count * kDTypeBytes[int(dtype)], char(255));
  return output->bytes.data();
}

Object* Call::result() {
  send(Ints{int64_t(outputs_.size())});
  for (const Object* output : outputs_) send(output->integers), send(output->bytes);
  return nullptr;
}

void read_argument(Object* argument, int64_t& value) { value = argument->integers.at(0); }
void read_argument(Object* argument, double& value) { value = argument->numbers.at(0); }
void read_argument(Object* argument, bool& value) { value = argument->integers.at(0); }
void read_argument(Object* argument, DType& value) { value = DType(argument->integers.at(0)); }
void read_argument(Object* argument, Ints& values) { values = argument->integers; }
void read_argument(Object* argument, Floats& values) { values = argument->numbers; }

void read_argument(Object* argument, Tensor& tensor) {
  const Ints& all = argument->integers;
  const auto strides = all.end() - all.size() / 2;
  tensor = {argument->bytes.data(), DType(all[0]), {all.begin() + 1, strides}, {strides, all.end()}};
}

void read_argument(Object* argument, std::optional<Tensor>& tensor) {
  if (!argument->integers.empty()) read_argument(argument, tensor.emplace());
}

}  // namespace compat

int main() {
  for (;;) compat::serve_one_call();
}
