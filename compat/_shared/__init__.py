"""What several facades share, so that no facade imports another."""
