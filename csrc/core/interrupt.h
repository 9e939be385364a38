// Ctrl-C. A parallel loop checks for it before each task. A loop whose work within one task, or
// outside any, can outgrow its input and output must check for itself.
#pragma once

#include <cstdint>

namespace compat {

// Throws if the call is to stop. Any thread may call it, and it takes a few nanoseconds.
void check_interrupt();

// Checks once in a while, for a loop whose steps are too short to check in each.
class WorkMeter {
 public:
  // `work` is roughly how many elements or pairs a step meets.
  void add(int64_t work) {
    if (__builtin_expect((left_ -= work) >= 0, 1)) return;
    left_ = kWorkBetweenChecks;
    check_interrupt();
  }

 private:
  static constexpr int64_t kWorkBetweenChecks = 1 << 16;
  int64_t left_ = kWorkBetweenChecks;
};

// While one lives, `check_interrupt` on its thread calls its `check`.
class Watch {
 public:
  Watch();
  Watch(const Watch&) = delete;
  virtual void check() = 0;

 protected:
  ~Watch();

 private:
  Watch* outer_;  // A signal's handler may call a kernel in the middle of another.
};

}  // namespace compat
