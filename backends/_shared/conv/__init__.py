"""What several backends share for dense convolutions."""
