"""The tasks that need the environment alone. They import no torch, so flows without a model start sooner."""

from rollproof import installing
from rollproof.replay.replay import replay
from tasks.policies import once, retried

install_environment = retried(installing.install_environment)
replay_episodes = once(replay)
