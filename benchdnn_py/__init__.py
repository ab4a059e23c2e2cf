"""Check and time primlib's primitives from benchdnn's command line."""
