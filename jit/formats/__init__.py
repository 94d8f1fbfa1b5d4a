"""Files: checkpoints, saved models, ONNX and Paddle's exported programs."""
