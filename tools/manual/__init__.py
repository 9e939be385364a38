"""Turns the README, docs/ and the code into the manual's site. mkdocs.yml calls `hooks.py`."""
