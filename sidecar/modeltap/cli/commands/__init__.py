"""One module per subcommand, named after it.

Implementations are imported lazily, so that `--help` starts quickly.
"""
