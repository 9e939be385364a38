"""The bottom layer, which every other may import. Importing this package does not import torch."""
