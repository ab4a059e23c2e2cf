"""One file of tables for each op file. The checks find them by name, and each is optional.

- `CASES`: compared with the reference, on every implementation, and in place where that is allowed.
- `CONTRACT`: a small case of each op class, from which the contract's checks derive their own.
- `THREADED`: cases large enough to be shared out among threads.
- `random_case(rng)`: draws a case for the property test.
"""
