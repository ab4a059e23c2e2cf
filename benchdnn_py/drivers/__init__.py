"""One module a driver: `--NAME` on the command line selects `NAME.DRIVER`."""
