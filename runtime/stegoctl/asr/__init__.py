"""Whisper on ONNX Runtime: transcribe, attack, audit."""
