"""The facades of compiled extensions that projects build for themselves, one package a project."""
