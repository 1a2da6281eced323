"""PyTorch: the networks, their data and training, and Whisper as a differentiable function."""
