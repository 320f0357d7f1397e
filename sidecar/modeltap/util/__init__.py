"""Infrastructure that has no knowledge of the product."""
