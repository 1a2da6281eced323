"""Whisper on ONNX Runtime: transcribe, attack, audit."""

DEFAULT_MODEL = "openai/whisper-tiny"
