"""What CUDA gives, as checks that `cuda_meaning.py` runs."""
