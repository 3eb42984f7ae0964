"""Commands, results and errors. Importing these loads no numerics."""
