"""Algorithms that several backends use, since no backend imports another."""
