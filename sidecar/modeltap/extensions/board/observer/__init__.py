"""The board's client side: runs a suite and publishes a signed report."""
