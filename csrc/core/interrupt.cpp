// Each thread's innermost watch.
#include "core/interrupt.h"

namespace compat {

static thread_local Watch* current = nullptr;

Watch::Watch() : outer_(current) { current = this; }

Watch::~Watch() { current = outer_; }

void check_interrupt() {
  if (Watch* watch = current) watch->check();
}

}  // namespace compat
