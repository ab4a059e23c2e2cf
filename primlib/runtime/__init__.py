"""Engines, memories and primitives: what joins an op to a back end."""
