"""An episode's messages. Its conversations share their beginnings, so each message is stored once."""

from collections.abc import Sequence

from rollproof.episode import Message, Node


class MessageTree:
    def __init__(self, nodes: list[Node]) -> None:
        self._nodes = nodes
        self._children: dict[tuple[str, int | None, Message], int] = {}
        self._noted: dict[str, tuple[list[Message], list[int]]] = {}  # each agent's last, which its next one extends

    def note(self, messages: Sequence[Message], agent: str) -> list[int]:
        """Add the messages that are new to the tree, and return the indices of all."""
        noted, path = self._noted.get(agent, ([], []))
        messages = list(messages)
        path = path.copy() if messages[: len(noted)] == noted else []
        for message in messages[len(path) :]:
            parent = path[-1] if path else None
            index = self._children.get((agent, parent, message))
            path.append(self.add(message, parent, agent) if index is None else index)
        self._noted[agent] = messages, path
        return path

    def add(self, message: Message, parent: int | None, agent: str) -> int:
        if (agent, parent, message) in self._children:  # a reply that was sampled again takes the place of its twin
            self._noted.pop(agent, None)
        index = self._children[agent, parent, message] = len(self._nodes)
        self._nodes.append(Node(message, parent, agent))
        return index
