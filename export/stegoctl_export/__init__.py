"""PyTorch in, checked ONNX bundle out."""
