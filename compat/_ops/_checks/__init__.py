"""The input checks that the definitions share."""
