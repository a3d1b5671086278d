"""An OpenAI-compatible endpoint in front of one episode's recorder, for programs that drive their own loop."""
