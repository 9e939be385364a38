// Threads, and scratch memory for them.
#pragma once

#include <algorithm>
#include <atomic>
#include <utility>

#include "core/interrupt.h"
#include "core/tensor.h"

namespace compat {

[[gnu::malloc, gnu::returns_nonnull]] void* allocate_scratch(int64_t rows, int64_t columns,
                                                             size_t element_bytes);
void free_scratch(void* address) noexcept;

// Uninitialised memory, aligned to a cache line.
template <class T>
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(int64_t rows, int64_t columns = 1)
      : data_(static_cast<T*>(allocate_scratch(rows, columns, sizeof(T)))) {}
  Buffer(Buffer&& other) noexcept : data_(std::exchange(other.data_, nullptr)) {}
  Buffer& operator=(Buffer other) noexcept {
    std::swap(data_, other.data_);
    return *this;
  }
  ~Buffer() { free_scratch(data_); }

  T* data() const { return data_; }
  T& operator[](int64_t index) const { return data_[index]; }

 private:
  T* data_ = nullptr;
};

// Calls `work(context)` on each thread, and throws here what any of them threw. Once the calling
// thread has thrown, the others stop at their next `check_interrupt`.
void run_on_threads(int threads, void (*work)(void*), void* context);

// Runs each task once, on whichever thread is free. A thread calls `make_worker()` once, so the
// worker can own scratch memory, then `worker(task)`. No result may depend on who ran a task.
template <class MakeWorker>
void parallel_workers(int threads, int64_t tasks, MakeWorker make_worker) {
  std::atomic<int64_t> next{0};
  auto work = [&] {
    int64_t task = next++;
    if (task >= tasks) return;
    auto worker = make_worker();
    for (; task < tasks; task = next++) {
      check_interrupt();
      worker(task);
    }
  };
  // Through a pointer, the work is compiled once, for one thread and for many.
  run_on_threads(tasks > 1 ? threads : 1,
                 [](void* context) { (*static_cast<decltype(work)*>(context))(); }, &work);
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
