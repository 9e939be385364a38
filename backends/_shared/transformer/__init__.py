"""What several backends share for a transformer's layers."""
