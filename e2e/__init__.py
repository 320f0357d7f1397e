"""End-to-end tests with real components, which they install. `make test` does not run them."""
