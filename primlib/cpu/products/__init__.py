"""The plans of matrix products, for matmul and for the ops that hold some."""
