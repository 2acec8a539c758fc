"""Frozen TensorFlow graphs and SavedModels."""
