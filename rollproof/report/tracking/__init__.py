"""MLflow as a mirror of a run's folder. The run itself imports only `record`, `address` and `tracker`, not MLflow."""
