"""What several backends share for the SDE step."""
