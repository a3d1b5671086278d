"""Episodes that make an awkward tree."""

import random

from tests.tiny import VOCABULARY, episode

MIXTURE = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
TEMPERATURE, CLIP = 0.7, 0.2


def batch():
    """Two groups, with shared prompts, shared first tokens, twins, several turns, a fork and a sub-agent."""
    rng = random.Random(0)

    def ids(count):
        return [rng.randrange(VOCABULARY) for _ in range(count)]

    system = ids(6)
    first, second = system + ids(9), system + ids(4)
    return [
        episode((first, [5, 6, 7, 2]), (ids(5), ids(3)), (ids(2), ids(4)), advantage=0.75),
        episode((first, [5, 6, 9]), (ids(7), ids(2), 0, 16), advantage=-0.5),
        episode((first, [2]), advantage=-0.125),
        episode((first, [2]), advantage=-0.125),
        episode((second, ids(6)), (system + ids(3), ids(5), None), (ids(3), ids(2), 0), advantage=0.5, group=1),
        episode((second, ids(8)), advantage=-0.5, group=1),
        episode((second, ids(3)), advantage=0.0, group=1),
    ]
