"""The HTTP interface: `create_app` gives a FastAPI app to run or to mount in your own."""

from stegoctl.server.app import create_app
from stegoctl.server.guard import Limits

__all__ = ["Limits", "create_app"]
