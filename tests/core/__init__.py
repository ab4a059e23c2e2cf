"""Unit tests of descriptors, attributes and loop nests."""
