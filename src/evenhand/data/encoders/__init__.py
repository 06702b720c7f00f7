"""Encoders turn content into vectors. Each is rebuilt from a small JSON spec."""
