import gc
import logging
import socket
from pathlib import Path

from gainjax.commands.scoring_setup import set_up_scoring
from gainjax.errors import UserError, extra
from gainjax.predictor import Predictor

MAX_CONNECTIONS = 1000
SHUTDOWN_TIMEOUT_SECONDS = 5

log = logging.getLogger(__name__)


@set_up_scoring()
def serve(workdir: str | Path, host: str = "127.0.0.1", port: int = 8000) -> None:
    """Score raw rows over HTTP until stopped. Port 0 takes any free one. Nothing listens until all is compiled."""
    uvicorn, server = extra("uvicorn", "serve"), extra("gainjax.server", "serve")
    if not 0 <= port < 2**16:
        raise UserError(f"--port must be 0 to 65535, not {port}")
    app = server.application(Predictor(workdir))
    gc.freeze()  # a pass over all that JAX has made would hold up a request for a tenth of a second
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with socket.create_server((host, port), family=family, backlog=2048) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        log.info("Ready at http://%s:%d", f"[{host}]" if ":" in host else host, listener.getsockname()[1])
        limits = {"limit_concurrency": MAX_CONNECTIONS, "timeout_graceful_shutdown": SHUTDOWN_TIMEOUT_SECONDS}
        config = uvicorn.Config(app, log_level="error", access_log=False, lifespan="off", **limits)
        uvicorn.Server(config).run([listener])
