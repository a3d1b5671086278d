"""What `flows.serve` keeps running: the two UIs, and the deployments behind the forms."""
