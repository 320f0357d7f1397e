"""The shared board: corroborates model changes across organisations without sharing any text."""
