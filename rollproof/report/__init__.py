"""What a run tells people: metrics, MLflow and the terminal."""
