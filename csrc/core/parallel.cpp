// The parts of threads and scratch memory that are the same for every kernel.
#include "core/parallel.h"

#include <exception>
#include <new>

namespace compat {

constexpr std::align_val_t kCacheLine{64};

void* allocate_scratch(int64_t rows, int64_t columns, size_t element_bytes) {
  size_t bytes;
  if (__builtin_mul_overflow(rows, columns, &bytes) ||
      __builtin_mul_overflow(bytes, element_bytes, &bytes) || bytes > PTRDIFF_MAX)
    throw std::bad_alloc();
  return ::operator new(bytes, kCacheLine);
}

void free_scratch(void* address) noexcept { ::operator delete(address, kCacheLine); }

void run_on_threads(int threads, void (*work)(void*), void* context) {
  // A forked DataLoader worker has one thread, and would hang in its parent's OpenMP pool.
  if (threads <= 1) return work(context);
  std::exception_ptr failure;
#pragma omp parallel num_threads(threads)
  try {
    work(context);
  } catch (...) {
#pragma omp critical
    failure = std::current_exception();
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace compat
