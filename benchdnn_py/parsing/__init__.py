"""From a command line and its batch files to cases."""
