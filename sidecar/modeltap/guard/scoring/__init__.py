"""Score a judge on model-labelled conversations."""
