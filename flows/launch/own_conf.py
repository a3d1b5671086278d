"""The user's own `conf/` folder, read as editors save it."""

import re
from pathlib import Path

from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra.core.plugins import Plugins
from hydra.plugins.config_source import ConfigResult

from rollproof.paths import ensure_small

_PACKAGE = re.compile(r"(?:[ \t]*(?:#.*|---.*)?\n)*?[ \t]*#[ \t]*@package[ \t]+(\S+)")


class OwnConf(FileConfigSource):
    @staticmethod
    def scheme() -> str:
        return "own"

    def load_config(self, config_path: str) -> ConfigResult:
        """Hydra overlooks `# @package` after a byte-order mark, a comment or `---`, and misplaces the file's keys."""
        file = Path(self.path, self._normalize_file_name(config_path))
        if file.is_file():
            ensure_small(file)
        result = super().load_config(config_path)
        if package := _PACKAGE.match(file.read_text("utf-8-sig")):
            result.header["package"] = package[1]
        return result


Plugins.instance().register(OwnConf)
