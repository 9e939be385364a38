// The parts of threads and scratch memory that are the same for every kernel.
#include "core/parallel.h"

#include <omp.h>
#include <semaphore.h>
#include <time.h>

#include <exception>
#include <new>

namespace compat {
namespace {

constexpr std::align_val_t kCacheLine{64};

// What the thread that called a kernel shares with the threads that help it.
struct Team {
  std::atomic<bool> is_stopped{false};
  sem_t finished;

  Team() { sem_init(&finished, 0, 0); }
  ~Team() { sem_destroy(&finished); }

  // Only the caller can see a signal, so it must not wait at OpenMP's barrier for a long task.
  void wait_for(int helpers) {
    // Most waits are shorter than it takes to wake a thread.
    constexpr double kSecondsAwake = 1e-3;
    const double bedtime = omp_get_wtime() + kSecondsAwake;
    while (helpers > 0) {
      if (omp_get_wtime() < bedtime) {
        helpers -= sem_trywait(&finished) == 0;
      } else {
        helpers -= finishes_soon();
        check_interrupt();
      }
    }
  }

 private:
  bool finishes_soon() {
    constexpr long kSecond = 1'000'000'000;
    timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    const long later = now.tv_nsec + kSecond / 10;
    const timespec deadline{now.tv_sec + later / kSecond, later % kSecond};
    return sem_timedwait(&finished, &deadline) == 0;
  }
};

// A helping thread's part in a team, until it finishes or throws.
class Helper final : Watch {
 public:
  explicit Helper(Team& team) : team_(team) {}
  ~Helper() { sem_post(&team_.finished); }

 private:
  struct Stopped {};

  void check() override {
    if (team_.is_stopped.load(std::memory_order_relaxed)) throw Stopped{};
  }

  Team& team_;
};

}  // namespace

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
  Team team;
  std::exception_ptr callers_failure, helpers_failure;
#pragma omp parallel num_threads(threads)
  if (omp_get_thread_num() == 0) {
    try {
      work(context);
      team.wait_for(omp_get_num_threads() - 1);
    } catch (...) {
      callers_failure = std::current_exception();
      team.is_stopped = true;
    }
  } else {
    try {
      Helper helper(team);
      work(context);
    } catch (...) {
#pragma omp critical
      helpers_failure = std::current_exception();
    }
  }
  // The caller's comes first, since it may stand for an error that Python has already set.
  if (callers_failure) std::rethrow_exception(callers_failure);
  if (helpers_failure) std::rethrow_exception(helpers_failure);
}

}  // namespace compat
