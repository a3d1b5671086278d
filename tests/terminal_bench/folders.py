"""Task folders for tests."""

REWARD = "echo $(($? == 0)) > /logs/verifier/reward.txt\n"
FILES = {
    "instruction.md": "Create /app/done.\n",
    "environment/Dockerfile": "FROM debian:bookworm-slim\nWORKDIR /app\n",
    "tests/test.sh": f"#!/bin/bash\n[ -e /app/done ]\n{REWARD}",
    "solution/solve.sh": "#!/bin/bash\ntouch /app/done\n",
}


def write_task(root, name="task", files=None, *, top="", agent="", verifier="", environment="", network="no-network"):
    """A file whose content is None is left out."""
    environment = f'{environment}\nmemory_mb = 128\nnetwork_mode = "{network}"'
    toml = f"{top}\n[agent]\n{agent}\n[verifier]\n{verifier}\n[environment]\n{environment}\n"
    for path, content in (FILES | {"task.toml": toml} | (files or {})).items():
        if content is not None:
            (file := root / name / path).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return root / name
