"""The error that says a run is badly configured."""


class OptionsError(ValueError):
    """The options cannot work (a missing file, no such task). The run stops as badly configured, with this message."""
