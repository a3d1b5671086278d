"""The first commit of an environment that shows a symptom."""
