"""How robust a Whisper is, over a whole corpus."""
