"""It has nothing to do, since `compat run` has already chosen the device."""
