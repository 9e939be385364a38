"""Matchings and random walks on graphs."""
