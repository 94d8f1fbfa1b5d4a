"""Files: checkpoints, saved models and ONNX."""
