"""nanocode as an agent for Harbor: `harbor run --agent nanocode_harbor:Nanocode`. See docs/harbor.md."""

try:
    from nanocode_harbor.agent import Nanocode
except ModuleNotFoundError as error:
    if error.name != "harbor":
        raise
    raise ImportError('This needs Python 3.12 or newer, and in the clone: pip install ".[harbor]"') from None

__all__ = ["Nanocode"]
