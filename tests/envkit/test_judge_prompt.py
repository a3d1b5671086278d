"""What `envkit.Judge` does before a request leaves the environment."""

import pytest

from envkit import Judge


@pytest.mark.parametrize("labels", ["yes", ["yes"], ["yes", "Yes"], ["yes", ""], ["yes", "no\nreally"]])
def test_labels_that_cannot_be_told_apart_are_refused(labels):
    with pytest.raises(ValueError, match="two or more different"):
        Judge(lambda messages, labels: labels[0]).choose("Is it?", labels)


def test_a_text_may_be_named_like_a_parameter():
    assert Judge(lambda messages, labels: "yes" if "Why?" in messages[1]["content"] else "no").holds(
        "Is it?", question="Why?"
    )
