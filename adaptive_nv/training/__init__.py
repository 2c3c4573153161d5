"""Fitting and exporting a graybox; the only package that imports TensorFlow."""

import os

# Both are read when TensorFlow loads. Its notes on CPUs and GPUs would bury the progress bar.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ["KERAS_BACKEND"] = "tensorflow"
