"""The tasks that bring a run's parts up."""

from rollproof import parts
from tasks.policies import once, retried

install_environment = retried(parts.install_environment)
fetch_model = retried(parts.fetch_model)
start_engine = once(parts.start_engine)
load_trainer = once(parts.load_trainer)
