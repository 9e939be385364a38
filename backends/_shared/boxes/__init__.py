"""What several backends share for box overlaps and suppression."""
