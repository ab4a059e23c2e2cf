"""Unit tests of memories, primitive descriptors, pipelines and their limits."""
