"""What several backends share for FP8."""
