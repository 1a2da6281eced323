"""Hide pictures and files in sound, and test Whisper with adversarial audio."""
