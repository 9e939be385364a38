"""What several backends share for attention."""
