"""The parts of torch that need a GPU, each as a program that runs on the CPU gets it."""
