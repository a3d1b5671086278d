import sys

from hypothesis import given, settings
from hypothesis import strategies as st

from rollproof.train.packing import deal, pack
from tests.tiny import episode

IDS = st.lists(st.integers(0, 2), min_size=1, max_size=5)  # few values, so that prefixes often coincide


@st.composite
def episodes(draw):
    turns = []
    for index in range(draw(st.integers(1, 5))):
        parent = draw(st.none() | st.integers(0, index - 1)) if index else None
        length = 0 if parent is None else len(episode(*turns).ids(parent))
        turns.append((draw(IDS), draw(IDS), parent, draw(st.just(length) | st.integers(0, length))))
    return episode(*turns)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.lists(episodes(), min_size=1, max_size=5),
    st.integers(1, 60),
    st.sampled_from([0, 8, sys.maxsize]),
    st.integers(1, 4),
)
def test_each_sampled_id_is_predicted_once_from_exactly_the_context_it_was_sampled_in(batch, budget, span, ranks):
    contexts = {}
    for row in pack(batch, budget, span, ranks):
        assert len(row.ids) <= budget or row.is_chain
        assert max(row.positions) < span or row.is_chain
        predictors = iter(row.predictors)
        for reply in row.replies:
            assert id(reply.tokens) not in contexts
            contexts[id(reply.tokens)] = []
            for _ in reply.tokens.sampled_ids:
                at = next(predictors)
                visible = [index for index in range(at + 1) if at < row.ends[index]]
                assert [row.positions[index] for index in visible] == list(range(len(visible)))
                contexts[id(reply.tokens)].append([row.ids[index] for index in visible])
    assert contexts == {
        id(tokens): [each.ids(index)[: call.prompt_tokens + at] for at in range(call.response_tokens)]
        for each in batch
        for index, (call, tokens) in enumerate(zip(each.calls, each.tokens, strict=True))
    }


def test_a_groups_prompt_and_an_episodes_history_are_computed_once():
    prompt = list(range(100))
    group = [episode((prompt, [first, 7, 7]), ([8] * 10, [9, 9])) for first in range(200, 208)]
    (row,) = pack(group, 4096, sys.maxsize)
    assert len(row.ids) == 100 + 8 * (3 + 10 + 1)


def test_every_rank_gets_an_even_share_even_of_a_batch_that_fits_one_row():
    batch = [episode(([group] * 50, [first] * 40)) for group in range(4) for first in range(10, 18)]
    assert len(pack(batch, 4096, sys.maxsize)) == 1
    for budget, rounds in ((4096, 1), (300, 2)):
        hands = deal(pack(batch, budget, sys.maxsize, ranks=4), 4)
        sizes = [sum(len(row.ids) for row in hand) for hand in hands]
        assert [len(hand) for hand in hands] == [rounds] * 4 and min(sizes) == max(sizes)
