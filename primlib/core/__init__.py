"""The vocabulary that every other layer shares: types, layouts, attributes and op specs."""
