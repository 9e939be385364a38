"""The definitions of the ops for a transformer's layers."""
