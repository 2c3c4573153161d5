"""Fitting and exporting a graybox; the only package that imports TensorFlow."""
