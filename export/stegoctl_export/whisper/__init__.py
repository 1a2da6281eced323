"""Whisper's graphs, written straight to ONNX with their backward passes."""
