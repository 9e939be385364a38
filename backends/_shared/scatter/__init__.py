"""What several backends share for reductions over groups of rows."""
