"""What the backends share for a mixture of experts."""
