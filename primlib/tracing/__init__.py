"""Runs a Python function of arrays as one native call.

The function runs once for each signature, on values that only record the ops applied to them.
"""
