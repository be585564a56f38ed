"""Keeps the MCP servers of coding agents working. Give the Agent SDK `cli_path=wrapper_path()`."""

from importlib import metadata
from pathlib import Path
from typing import Literal, TypedDict

__all__ = ["Notice", "wrapper_path"]

_WRAPPER = "mcpmend-claude"


class Notice(TypedDict):
    """A change in one server's outage: the `data` of a `SystemMessage` whose subtype is `agentmux_mcp_health`."""

    type: Literal["system"]
    subtype: Literal["agentmux_mcp_health"]
    provider: Literal["claude"]
    server: str
    episode: int
    """Its number within the agent; 0 for a server that was never loaded."""
    state: Literal["healing", "restarting", "ok", "gave_up"]
    step: str
    """The step that is being taken, or was taken last, such as `reconnect`."""
    error: "str | None"
    safe_profile: bool
    """Whether a restart has dropped the shell prefix."""
    timestamp: str
    """RFC 3339."""


def wrapper_path() -> Path:
    """The absolute path of `mcpmend-claude`, whether or not it is on `PATH`."""
    # `pip install --target` moves the programs after it has recorded them.
    moved = Path(__file__).parent.parent / "bin" / _WRAPPER
    recorded = [Path(file.locate()) for file in metadata.files(__name__) or [] if file.name == _WRAPPER]
    for path in [moved, *recorded]:
        if path.is_file():
            return path.resolve()
    raise FileNotFoundError(
        f"{_WRAPPER} is missing; install the mcpmend wheel again. "
        "With `pip install --target`, use an empty folder and one command for all packages."
    )
