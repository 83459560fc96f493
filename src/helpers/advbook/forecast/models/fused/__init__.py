"""The LSTM as one compiled pass forward and one pass back to its inputs, in float32: numba or Triton."""
