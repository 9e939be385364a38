"""A mixture of experts: routing tokens, sorting them by expert, and the grouped products."""
