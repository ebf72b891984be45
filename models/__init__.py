"""Keras models, their objectives, and the scoring function. Tensors only: no files."""
