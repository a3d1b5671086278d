"""An environment runs in its own process, in its own virtual environment, and serves all episodes over a pipe."""
