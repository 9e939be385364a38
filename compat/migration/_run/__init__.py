"""`compat run`: starts a program with compat in place, in each of its Python processes."""
