"""`canary compare`: whether a new model passes a suite's checks as often as the old one."""
