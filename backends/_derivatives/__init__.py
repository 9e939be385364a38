"""What `library_op` needs beside a kernel, for the ops that `cpu` and `triton` cut up alike.

Each `backward` first takes the backend's own ops, and then what autograd passes.
"""
