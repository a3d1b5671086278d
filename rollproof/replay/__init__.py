"""`flows.replay`: what a model wrote in a stored run, played against another pin with no model."""
