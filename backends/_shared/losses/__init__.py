"""What several backends share for losses."""
