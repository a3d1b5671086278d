"""The task that brings the environment up. It imports no torch, so flows without a model start sooner."""

from rollproof import installing
from tasks.policies import retried

install_environment = retried(installing.install_environment)
