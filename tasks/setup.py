"""The tasks that bring the model up."""

from rollproof import parts, trainers
from tasks.policies import once, retried

fetch_model = retried(parts.fetch_model)
start_engine = once(parts.start_engine)
load_trainer = once(trainers.load_trainer)
