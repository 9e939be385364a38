// Threads, and scratch memory for them.
#pragma once

#include <omp.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <memory>
#include <new>

#include "core/tensor.h"

namespace compat {

// Uninitialised memory, aligned to a cache line.
template <class T>
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(int64_t rows, int64_t columns = 1) {
    size_t bytes;
    if (__builtin_mul_overflow(rows, columns, &bytes) ||
        __builtin_mul_overflow(bytes, sizeof(T), &bytes) || bytes > PTRDIFF_MAX)
      throw std::bad_alloc();
    data_.reset(static_cast<T*>(::operator new(bytes, kAlignment)));
  }

  T* data() const { return data_.get(); }
  T& operator[](int64_t index) const { return data_.get()[index]; }

 private:
  static constexpr std::align_val_t kAlignment{64};
  struct Free {
    void operator()(T* data) const { ::operator delete(data, kAlignment); }
  };
  std::unique_ptr<T, Free> data_;
};

// Runs each task once, on whichever thread is free. A thread calls `make_worker()` once, so the
// worker can own scratch memory, then `worker(task)`. No result may depend on who ran a task.
template <class MakeWorker>
void parallel_workers(int threads, int64_t tasks, MakeWorker make_worker) {
  std::atomic<int64_t> next{0};
  auto work = [&] {
    int64_t task = next++;
    if (task >= tasks) return;
    auto worker = make_worker();
    for (; task < tasks; task = next++) worker(task);
  };
  // A forked DataLoader worker has one thread, and would hang in its parent's OpenMP pool.
  if (threads <= 1 || tasks <= 1) return work();
  std::exception_ptr failure;
#pragma omp parallel num_threads(threads)
  try {
    work();
  } catch (...) {
#pragma omp critical
    failure = std::current_exception();
  }
  if (failure) std::rethrow_exception(failure);
}

template <class Body>
void parallel_for(int threads, int64_t tasks, Body body) {
  parallel_workers(threads, tasks, [&] { return body; });
}

// Calls `body(begin, end)` on pieces of [0, count) that are `grain` long, but for the last.
template <class Body>
void parallel_ranges(int threads, int64_t count, int64_t grain, Body body) {
  parallel_for(threads, ceil_div(count, grain),
               [&](int64_t task) { body(task * grain, std::min(count, (task + 1) * grain)); });
}

// The same for rows of `size` elements, with enough of them in a piece to be worth a thread.
template <class Body>
void parallel_rows(int threads, int64_t rows, int64_t size, Body body) {
  if (size > 0) parallel_ranges(threads, rows, ceil_div(1 << 15, size), body);
}

}  // namespace compat
