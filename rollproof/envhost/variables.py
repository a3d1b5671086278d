"""Which of this process's variables an environment's process gets, and which of those are secrets."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import unquote

from rollproof.config import EnvSettings
from rollproof.errors import ConfigError
from rollproof.paths import home
from rollproof.redaction import SHORTEST, Redactor

ALWAYS_PASSED = (
    *("PATH", "HOME", "TMPDIR", "LANG", "LC_ALL", "TZ", "LD_LIBRARY_PATH", "XDG_CACHE_HOME"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"),
    *("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy"),
    *("HF_HOME", "HF_ENDPOINT", "HF_HUB_CACHE", "HF_HUB_OFFLINE", "HF_HUB_DISABLE_XET"),
)


@dataclass(frozen=True)
class Needs:
    """What an environment declares, by name."""

    secrets: Sequence[str] = ()
    optional_secrets: Sequence[str] = ()
    variables: Sequence[str] = ()

    @property
    def names(self) -> list[str]:
        return [*self.secrets, *self.optional_secrets, *self.variables]

    @property
    def any_set(self) -> bool:
        return bool(_values(self.names))

    def check(self, settings: EnvSettings) -> None:
        # Messages show a name only once it cannot be a key that was put in the place of its variable's name.
        held = {value for value in os.environ.values() if len(value) >= SHORTEST} - os.environ.keys()
        if any(name in held or not re.fullmatch(r"[A-Za-z_]\w*", name) for name in self.names):
            raise ConfigError(f"env={settings.name} was given a value where a variable's name belongs. Check env.args.")
        if name := self.redactor().find(settings.args):
            raise ConfigError(
                f"env.args holds the value of {name}, and env.args is stored with the run. "
                "Take it out: the environment reads the variable itself."
            )
        if missing := [name for name in self.secrets if not os.environ.get(name, "").strip()]:
            raise ConfigError(f"env={settings.name} needs these variables, which are not set: {', '.join(missing)}.")
        if short := [name for name, value in self._secret_values().items() if 0 < len(value.strip()) < SHORTEST]:
            raise ConfigError(
                f"{short[0]} has under {SHORTEST} characters, too few to redact without garbling other text. "
                "Use a longer value. If it is no secret, the environment should declare it in variables()."
            )

    def passed(self) -> dict[str, str]:
        """The rest of this process's variables, where its own keys are, stay here."""
        return _values([*ALWAYS_PASSED, *self.names]) | {
            "ROLLPROOF_CACHE": str(home() / "cache"),
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "PYTHONHASHSEED": "0",  # the order of a set of strings must not change the tasks
        }

    def redactor(self) -> Redactor:
        """Also for a password in an address, such as a proxy's, and for a key that was declared as no secret."""
        urls = {name: re.search(r"://[^:/@]*:([^/]+)@", value) for name, value in self.passed().items()}
        passwords = {f"{name}-password": unquote(match[1]) for name, match in urls.items() if match}
        keys = _values([name for name in self.variables if re.search("(KEY|TOKEN|SECRET|PASSWORD)$", name.upper())])
        return Redactor(passwords | keys | self._secret_values())

    def _secret_values(self) -> dict[str, str]:
        return _values([*self.secrets, *self.optional_secrets])


def _values(names: Sequence[str]) -> dict[str, str]:
    return {name: os.environ[name] for name in names if name in os.environ}
