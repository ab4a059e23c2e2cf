"""One spec an op: its tensors, parameters, shape rule and operation count."""
