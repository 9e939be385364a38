"""The compiled extensions of apex that Megatron imports by name. apex itself is not offered."""
